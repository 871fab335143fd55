"""Rounds a column within a bound, onto evenly spaced values that the scan coder finds again."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from o3d_nir.bitstream.grid import MAX_VOXEL, Scale
from o3d_nir.cloud import Array
from o3d_nir.spatial.grids import DIVISORS

_FINEST_SHARE = 1000
"""A step has at most three digits. More would gain under 0.015 bits a value."""


def rounded(column: Array, bound: float) -> Array:
    """No value moves further than `bound`, as its type holds it. NaN and infinities keep their bits."""
    if column.dtype.kind == "b" or not len(column):
        return column
    if column.dtype.kind != "f":
        return _rounded_integers(column, bound)
    finite, result = np.isfinite(column), column.copy()
    if finite.any():
        result[finite] = _rounded_floats(column[finite], bound)
    return result


def findable_step(longest: float, values: Array, divisors: Sequence[int] = DIVISORS) -> Fraction | None:
    """The longest step up to `longest` that the scan coder can tell from floats as large as `values`.

    It tries each of its divisors, and needs the floats to be closer together than one over that.
    """
    size, spacing = _size_and_spacing(values)
    usable = [d for d in divisors if spacing * d <= 1 and size * d < MAX_VOXEL]
    steps = [Fraction(math.floor(longest * d), d) for d in usable if d == 1 or longest * d < _FINEST_SHARE]
    return max(steps, default=None) or None


def _size_and_spacing(values: Array) -> tuple[float, float]:
    """Of all but the largest few, which may be marks for "no data"."""
    sizes = np.sort(np.abs(values[:: len(values) // 4096 + 1]))
    size = sizes[len(sizes) * 199 // 200]
    with np.errstate(all="ignore"):
        return float(size), float(np.spacing(size))


def _rounded_integers(column: Array, bound: float) -> Array:
    """In steps of 2 bound + 1. Values stay inside the column's range, since a file may allow no others."""
    least, most = int(column.min()), int(column.max())
    reach = min(math.floor(bound), most - least, 1 << 61)
    step = 2 * reach + 1
    first = -least % step  # which keeps zero
    if first > reach or (most - least - first) % step > reach:
        first = max((most - least) % step - reach, 0)
    # Unsigned arithmetic wraps around, so it is right for all 64 bits.
    values = column.astype(np.uint64)
    past = ((values - np.uint64(least % 2**64)) % np.uint64(step) + np.uint64(step - first)) % np.uint64(step)
    return (values - past + np.uint64(step) * (past > reach)).astype(column.dtype)


def _rounded_floats(values: Array, bound: float) -> Array:
    with np.errstate(all="ignore"):
        exact = values.astype(np.float64)
        if np.abs(exact).max() < 2**53 and (exact == np.rint(exact)).all():
            moved = _rounded_integers(exact.astype(np.int64), bound).astype(values.dtype)
        # The spacing leaves room for the rounding of each step's end to its type.
        elif step := findable_step(max(2 * bound - _size_and_spacing(values)[1], 0), values):
            moved = Scale.of(step).values(np.rint(exact / float(step)) + 0.0, values.dtype)
        else:
            binary = 2.0 ** math.frexp(bound)[1]
            moved = (np.rint(exact / binary) * binary + 0.0).astype(values.dtype)
        moved = np.where(np.abs(moved - exact) <= bound, moved, values)
    # A column of few values, which rounding would hardly make fewer, costs about the same as it is.
    kinds = len(np.unique(values))
    return values if kinds <= len(values) // 8 and len(np.unique(moved)) > 0.85 * kinds else moved
