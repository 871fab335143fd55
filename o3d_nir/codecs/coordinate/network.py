"""A quantised coordinate network: its bytes, and its output at any voxel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.coordinate.layout import Architecture, Frame
from o3d_nir.codecs.coordinate.program import Program
from o3d_nir.entropy.weights import Weights
from o3d_nir.machine import parallel_map

_VOXELS_PER_TASK = 1 << 16


@dataclass(frozen=True, eq=False)
class QuantisedNetwork:
    frame: Frame
    architecture: Architecture
    weights: Weights

    def to_bytes(self) -> bytes:
        return self.frame.to_bytes() + self.architecture.to_bytes() + self.weights.to_bytes()

    @classmethod
    def read(cls, reader: wire.Reader, outputs: int) -> Self:
        frame, architecture = Frame.read(reader), Architecture.read(reader, outputs)
        return cls(frame, architecture, Weights.read(reader, architecture.shapes))

    @cached_property
    def program(self) -> Program:
        return Program.compile(self.frame, self.architecture, self.weights)

    def logits(self, voxels: Array) -> Array:
        """(n, outputs) int16: what the sigmoid is applied to, in 1 / UNIT, for (n, 3) int64 voxels."""
        tasks = np.array_split(voxels - self.frame.origin, len(voxels) // _VOXELS_PER_TASK + 1)
        return np.concatenate(parallel_map(self.program.run, tasks))
