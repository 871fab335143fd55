"""How the integers that the models code become a field's values."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import AXES, Array, Cloud

MAX_VOXEL = 1 << 44
"""No grid coordinate is further from zero."""

_MAX_TERM = 1 << 62


@dataclass(frozen=True)
class Scale:
    """value = (integer * step + offset) / divisor, in float64 and in that order, then rounded to its type."""

    step: int = 1
    divisor: int = 1
    offset: int = 0

    @classmethod
    def of(cls, step: Fraction) -> Self:
        return cls(step.numerator, step.denominator)

    @property
    def size(self) -> Fraction:
        return Fraction(self.step, self.divisor)

    @property
    def storable(self) -> bool:
        return max(self.step, self.divisor, abs(self.offset)) <= _MAX_TERM

    def values(self, integers: Array, dtype: np.dtype) -> Array:
        exact = (integers * float(self.step) + float(self.offset)) / float(self.divisor)
        if dtype.kind == "f":
            return exact.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
        low, high = (
            (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, _MAX_TERM))
        )
        return np.rint(exact).clip(low, high).astype(dtype)

    def nearest(self, values: Array) -> Array:
        """The int64 whose value is nearest. NaN, and whatever is out of range, becomes +-MAX_VOXEL."""
        with np.errstate(all="ignore"):
            exact = (values.astype(np.float64) * float(self.divisor) - float(self.offset)) / float(self.step)
            return np.fmax(np.fmin(np.floor(exact + 0.5), MAX_VOXEL), -MAX_VOXEL).astype(np.int64)

    def to_bytes(self) -> bytes:
        return wire.uint(self.step, self.divisor) + wire.sint(self.offset)

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        return cls(reader.uint(_MAX_TERM, least=1), reader.uint(_MAX_TERM, least=1), reader.sint(_MAX_TERM))


Grid = tuple[Scale, ...]
"""The scales of x, y and z."""

UNIT_GRID: Grid = (Scale(),) * 3


def voxels_of(cloud: Cloud, grid: Grid) -> Array:
    """(n, 3) int64: each row's nearest voxel."""
    return np.stack([scale.nearest(cloud[axis]) for axis, scale in zip(AXES, grid, strict=True)], axis=1)


def in_range(voxels: Array) -> Array:
    """Which rows of `voxels_of` are real voxels."""
    x, y, z = np.abs(voxels).T < MAX_VOXEL
    return np.asarray(x & y & z)


def columns_of(
    integers: Array, names: tuple[str, ...], scales: tuple[Scale, ...], dtypes: dict[str, np.dtype]
) -> dict[str, Array]:
    """The named fields' values, from (n, 3) voxels or colours."""
    return {name: scales[i].values(integers[:, i], dtypes[name]) for i, name in enumerate(names)}
