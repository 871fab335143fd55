"""The integers in which a coordinate's miss is counted: ranks of floats, or steps of a grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.grid import Scale
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.forms import from_ranks, narrowed, ranks


@dataclass(frozen=True)
class Coordinates:
    """For x, y and z of this `dtype`. With `single`, they are doubles that were float32 before."""

    dtype: np.dtype
    single: bool = False
    scale: Scale | None = None

    def integers(self, values: Array) -> Array:
        """The nearest."""
        with np.errstate(all="ignore"):
            return self.scale.nearest(values) if self.scale else ranks(values.astype(self._narrow))

    def values(self, integers: Array) -> Array:
        with np.errstate(all="ignore"):
            narrow = (
                self.scale.values(integers, self._narrow)
                if self.scale
                else from_ranks(integers, self._narrow)
            )
            return narrow.astype(self.dtype)

    def clues(self, guesses: Array, distances: Array) -> tuple[Array, Array]:
        """How many steps an error in the distance's last place spans, and to which side each guess leans."""
        nearest = self.integers(guesses)
        with np.errstate(all="ignore"):
            low, high = (self.values(nearest + k).astype(np.float64) for k in (0, 1))
            spreads = np.abs(distances) * (0.0 if self.scale else 4.0) / np.abs(guesses)
            leans = np.floor(7 * (guesses - low) / (high - low) + 0.5)
        return np.fmin(spreads, 2.0**40).astype(np.int64), np.fmax(np.fmin(leans, 3), -3).astype(np.int64)

    @property
    def _narrow(self) -> np.dtype:
        return narrowed(self.dtype, self.single)

    def to_bytes(self) -> bytes:
        return wire.uint(self.single + 2 * bool(self.scale)) + (self.scale.to_bytes() if self.scale else b"")

    @classmethod
    def read(cls, reader: wire.Reader, dtype: np.dtype) -> Self:
        has_scale, single = divmod(reader.uint(3), 2)
        return cls(dtype, bool(single), Scale.read(reader) if has_scale else None)
