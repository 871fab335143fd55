"""What a geometry or colour model gives the decoder, and how the decoder finds it by name.

Voxels are (n, 3) int64 grid coordinates, without repeats, sorted by x, then y, then z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from o3d_nir.bitstream import plugins, priors, wire
from o3d_nir.cloud import Array
from o3d_nir.errors import StreamError

MAX_EXTENT = 1 << 20
"""The most voxels that a box given to a model spans along an axis."""


class Task(IntEnum):
    """What a section's model does. Other numbers are for later additions."""

    GEOMETRY = 0
    COLOR = 1
    FIELDS = 2


class Extension(IntEnum):
    """The tasks of the sections that describe a table, and do not code it."""

    REPLICA = 3
    BOUNDS = 4


class ModelId(NamedTuple):
    name: str
    version: int


REPLICA, BOUNDS = ModelId("file", 1), ModelId("box", 1)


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

    def holds(self, voxels: Array) -> bool:
        around = Box.around(voxels) if len(voxels) else self
        return bool(np.all(np.less_equal(self.low, around.low) & np.less_equal(around.high, self.high)))


class GeometryDecoder(Protocol):
    """Built from the bytes that a stream's chunks share. `decode` runs on several threads at once."""

    def decode(self, payload: bytes, box: Box, count: int) -> Array:
        """One chunk's voxels, inside `box`. Raises StreamError before it holds many more than `count`."""


class ColorDecoder(Protocol):
    """Built from the bytes that a stream's chunks share. `decode` runs on several threads at once."""

    def decode(self, payload: bytes, box: Box, voxels: Array) -> Array:
        """(n, 3) uint8 RGB, one row a voxel."""


class _BuiltIn(NamedTuple):
    """`path` names what builds its decoder. It is imported late, because `info` has no time for numba."""

    path: str
    has_priors: bool = False


BUILT_IN = {
    (Task.GEOMETRY, ModelId("msg", 1)): _BuiltIn("multiscale.geometry:GeometryModel.from_bytes", True),
    (Task.COLOR, ModelId("msc", 1)): _BuiltIn("multiscale.color:ColorModel.from_bytes", True),
    (Task.GEOMETRY, ModelId("nirg", 1)): _BuiltIn("coordinate.geometry:GeometryModel.from_bytes"),
    (Task.COLOR, ModelId("nirc", 1)): _BuiltIn("coordinate.color:ColorModel.from_bytes"),
    (Task.FIELDS, ModelId("scan", 1)): _BuiltIn("scan.model:ScanModel.from_bytes"),
}


def check_known(task: int, model: ModelId, shared: bytes) -> None:
    """Refuse a required section that only a later release can decode. Other packages' models pass."""
    named = f"the model {model.name!r}, version {model.version}"
    if (task, model) == (Extension.REPLICA, REPLICA):
        return
    wire.require_known(task < len(Task), named)
    if plugins.is_reserved(model.name):
        wire.require_known((task, model) in BUILT_IN, named)
        if BUILT_IN[Task(task), model].has_priors:
            priors.read_names(wire.Reader(shared))


def find_decoder(task: int, model: ModelId) -> Callable[[bytes], Any]:
    """What builds the decoder of a model that has passed `check_known`, from its shared bytes."""
    if plugins.is_reserved(model.name):
        return resolve_name(f"{__package__}.{BUILT_IN[Task(task), model].path}")
    needs = f"the stream needs the model {model.name!r}, version {model.version}"
    if model.name not in plugins.installed():
        raise StreamError(f"{needs}, which is not installed; install its package")
    plugin = plugins.load(model.name)
    own_task = Task.GEOMETRY if plugins.codes_geometry(plugin) else Task.COLOR
    if task != own_task or model.version not in plugin.decoders:
        raise StreamError(f"{needs}, which the installed {model.name} cannot decode; upgrade its package")
    return plugin.decoders[model.version]
