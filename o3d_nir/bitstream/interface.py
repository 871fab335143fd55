"""What a geometry or colour model gives the decoder, and how the decoder finds it by name.

Voxels are (n, 3) int64 grid coordinates, without repeats, sorted by x, then y, then z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.errors import StreamError

MAX_EXTENT = 1 << 20
"""The most voxels that a box given to a model spans along an axis."""


class ModelId(NamedTuple):
    name: str
    version: int


@dataclass(frozen=True)
class Box:
    """The voxels from `low` to `high`, both included."""

    low: tuple[int, ...]
    high: tuple[int, ...]

    @classmethod
    def around(cls, voxels: Array) -> Self:
        return cls(tuple(int(axis.min()) for axis in voxels.T), tuple(int(axis.max()) for axis in voxels.T))

    @property
    def extent(self) -> Array:
        """(3,) int64: voxels along each axis."""
        return np.subtract(self.high, self.low) + 1


class GeometryDecoder(Protocol):
    """Built from the bytes that a stream's chunks share. `decode` runs on several threads at once."""

    def decode(self, payload: bytes, box: Box, count: int) -> Array:
        """One chunk's voxels, inside `box`. Raises StreamError before it holds many more than `count`."""


class ColorDecoder(Protocol):
    """Built from the bytes that a stream's chunks share. `decode` runs on several threads at once."""

    def decode(self, payload: bytes, box: Box, voxels: Array) -> Array:
        """(n, 3) uint8 RGB, one row a voxel."""


_DECODERS = {
    ModelId("msg", 1): "o3d_nir.bitstream.multiscale.geometry:GeometryModel.from_bytes",
    ModelId("msc", 1): "o3d_nir.bitstream.multiscale.color:ColorModel.from_bytes",
    ModelId("nirg", 1): "o3d_nir.bitstream.coordinate.geometry:GeometryModel.from_bytes",
    ModelId("nirc", 1): "o3d_nir.bitstream.coordinate.color:ColorModel.from_bytes",
}


def find_decoder(model: ModelId) -> Callable[[bytes], Any]:
    """What builds the named model's decoder from its shared bytes."""
    if model not in _DECODERS:
        raise StreamError(
            f"the stream needs the model {model.name!r}, version {model.version}, which is not installed; "
            "upgrade o3d-nir"
        )
    return resolve_name(_DECODERS[model])  # type: ignore[no-any-return]
