"""Chooses the integers that stand for a column's values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from o3d_nir.bitstream.grid import MAX_VOXEL, Scale
from o3d_nir.cloud import Array, bits
from o3d_nir.codecs.scan.forms import (
    EXPONENTS,
    FixedPoint,
    Form,
    Indexed,
    Ranked,
    Scaled,
    Strays,
    code_low_bits,
    narrowed,
    ranks,
)
from o3d_nir.codecs.scan.prediction import LIMIT
from o3d_nir.entropy import arithmetic
from o3d_nir.kernels.keys import distinct
from o3d_nir.spatial.grids import DIVISORS, native_scales

_SAMPLE = 4096
_DIVISORS = sorted({*DIVISORS, 255, 65535})
_MOST_STRAYS = 0.02
_FINEST_RAY_EXPONENT = -24


class Formed(NamedTuple):
    form: Form
    integers: Array


def plain(column: Array) -> Formed:
    """The values' own ranks, counted from the least where that does not overflow."""
    numbers = ranks(column)
    least, most = int(numbers.min()), int(numbers.max())
    if most - least > LIMIT or least == -(2**63):
        return Formed(Ranked(), numbers)
    numbers -= least
    step = int(np.gcd.reduce(_sample(numbers)))
    step = max(int(np.gcd.reduce(numbers)), 1) if step != 1 and most > least else 1
    return Formed(Ranked(least, step), numbers // step if step > 1 else numbers)


def choose(column: Array) -> Formed:
    """Evenly spaced integers, or indices where few of those occur."""
    if column.dtype.kind != "f" or bits(column).min() == bits(column).max():
        even: Formed | None = plain(column)
    else:
        even = _on_grid(column)
    if even and not _has_gaps(even.integers):
        return even
    numbers = ranks(column)
    palette = distinct(numbers)
    span = int(even.integers.max()) - int(even.integers.min()) if even else math.inf
    if len(palette) <= len(column) // (8 if even else 2) and span > 2 * len(palette):
        return Formed(Indexed(palette), np.searchsorted(palette, numbers))
    return even or _off_grid(column) or plain(column)


def cubic(
    columns: Sequence[Array], blank: Array, fixed_point: bool
) -> tuple[list[Form], Array, float] | None:
    """Forms of x, y and z with one step and the origin at 0, their (n, 3) integers, and that step.

    Floats must lie on a grid, unless they are to be `fixed_point`. The `blank` rows, where a lidar saw
    nothing, repeat the row before, and their values become strays.
    """
    if any(column.dtype.kind != "f" for column in columns):
        whole = all(column.dtype.kind == "i" and column.itemsize <= 4 for column in columns)
        return ([Ranked()] * 3, np.stack(columns, axis=1, dtype=np.int64), 1.0) if whole else None
    single = all(map(_is_single, columns))
    usable = [
        _narrow(column, single)[~blank] if blank.any() else _narrow(column, single) for column in columns
    ]
    precision = max(map(_precision, usable))
    if fixed_point:
        exponent = max(_exponent(precision), _FINEST_RAY_EXPONENT)
        formed = [_fixed_point(column, exponent, single, blank) for column in columns]
        step = 2.0**exponent
    elif (scales := native_scales(usable, _DIVISORS)) and scales[0].size >= precision:
        formed = [_scaled(*pair, single, blank) for pair in zip(columns, scales, strict=True)]
        step = float(scales[0].size)
    else:
        return None
    return [one.form for one in formed], np.stack([one.integers for one in formed], axis=1), step


def _sample(values: Array) -> Array:
    return values[:: max(len(values) // _SAMPLE, 1)]


def _has_gaps(integers: Array) -> bool:
    seen = distinct(_sample(integers))
    return len(seen) < _SAMPLE // 3 and int(seen[-1]) - int(seen[0]) > 2 * len(seen)


def _is_single(column: Array) -> bool:
    """Whether these doubles were float32 before."""
    with np.errstate(all="ignore"):
        sample = _sample(column)
        return column.itemsize == 8 and bool(
            ((sample.astype(np.float32) == sample) | (sample != sample)).all()
        )


def _narrow(column: Array, single: bool) -> Array:
    with np.errstate(all="ignore"):
        return column.astype(narrowed(column.dtype, single), copy=False)


def _precision(column: Array) -> float:
    """The distance between neighbouring floats, among all but the largest few values."""
    sizes = np.sort(np.abs(_sample(column)))
    sizes = sizes[np.isfinite(sizes)]
    with np.errstate(all="ignore"):
        return (
            min(float(np.spacing(sizes[len(sizes) * 99 // 100])), 2.0 ** EXPONENTS[1]) if len(sizes) else 1.0
        )


def _exponent(step: float) -> int:
    return min(max(math.frexp(step)[1] - 1, EXPONENTS[0]), EXPONENTS[1])


def _carried(integers: Array, blank: Array) -> Array:
    """Each blank row takes the integer of the last that is not, or of the first."""
    if not blank.any() or blank.all():
        return integers * ~blank
    return integers[np.maximum.accumulate(np.where(blank, blank.argmin(), np.arange(len(blank))))]


def _on_grid(column: Array) -> Formed | None:
    single = _is_single(column)
    narrow = _narrow(column, single)
    scales = native_scales([narrow], _DIVISORS)
    if not scales or scales[0].size < _precision(narrow):
        return None
    (scale,), finite = scales, np.isfinite(column)
    least = int(scale.nearest(column.min(initial=np.inf, where=finite, keepdims=True))[0])
    shifted = replace(scale, offset=scale.offset + least * scale.step)
    formed = _scaled(column, shifted if abs(shifted.offset) < MAX_VOXEL else scale, single, ~finite)
    return formed if _has_few_strays(formed, finite) else None


def _scaled(column: Array, scale: Scale, single: bool, blank: Array) -> Formed:
    integers = _carried(scale.nearest(column), blank)
    strays = Strays.between(column, Scaled(scale, single).values(integers, column.dtype))
    return Formed(Scaled(scale, single, strays), integers)


def _off_grid(column: Array) -> Formed | None:
    single, finite = _is_single(column), np.isfinite(column)
    with np.errstate(all="ignore"):
        bends = np.sort(np.abs(np.diff(column[finite][:_SAMPLE].astype(np.float64), 2)))
    # Bits far below the noise are not worth a prediction.
    noise = float(np.nan_to_num(bends[len(bends) // 10])) / 4096 if len(bends) else 0.0
    exponent = _exponent(max(_precision(_narrow(column, single)), noise))
    formed = _fixed_point(column, exponent, single, ~finite, from_least=True)
    return formed if _has_few_strays(formed, finite) else None


def _fixed_point(
    column: Array, exponent: int, single: bool, blank: Array, from_least: bool = False
) -> Formed:
    with np.errstate(all="ignore"):
        cells = np.floor(np.ldexp(column.astype(np.float64), -exponent))
        blank = blank | ~(np.abs(cells) <= 2.0**53)
        whole = _carried(np.where(blank, 0, cells).astype(np.int64), blank)
    form = FixedPoint(exponent, int(whole.min()) * from_least, single)
    integers = whole - form.least
    low, spans = form.cells(integers, column.dtype)
    coder = arithmetic.writer(8 * len(column))
    code_low_bits(coder, spans, (ranks(_narrow(column, single)) - low).clip(0, spans - 1))
    form = replace(form, low_bits=arithmetic.finish(coder))
    return Formed(replace(form, strays=Strays.between(column, form.values(integers, column.dtype))), integers)


def _has_few_strays(formed: Formed, finite: Array) -> bool:
    """Repeats of one value, such as -0.0, are cheap and do not count."""
    strays: Strays = getattr(formed.form, "strays")  # noqa: B009
    return len(distinct(strays.ranks[finite[strays.rows]])) <= _MOST_STRAYS * len(finite) + 1
