"""What the container says of a section and of a chunk: its task, its model's name, its box."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array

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
    FIELD_ERRORS = 5


class ModelId(NamedTuple):
    name: str
    version: int


REPLICA, BOUNDS = ModelId("file", 1), ModelId("box", 1)
FIELD_ERRORS = ModelId("err", 1)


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
