"""The shape of a coordinate network, and the frame in which it sees voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.boxes import MAX_EXTENT, Box
from o3d_nir.cloud import Array
from o3d_nir.errors import InputError

MAX_BITS = MAX_EXTENT.bit_length() - 1
MAX_FREQUENCIES, MAX_WIDTH, MAX_BLOCKS, MAX_PARAMETERS = 22, 1024, 16, 1 << 22


@dataclass(frozen=True)
class Frame:
    """The cube of 2**bits voxels a side, from `origin`, that is mapped to [-1, 1]. `bits` is N."""

    origin: tuple[int, ...]
    bits: int

    @classmethod
    def around(cls, boxes: Sequence[Box]) -> Self:
        whole = Box.around(np.array([corner for box in boxes for corner in (box.low, box.high)]))
        extent = int(whole.extent.max())
        if extent > MAX_EXTENT:
            raise InputError(
                f"the cloud spans {extent} voxels, and a coordinate network at most {MAX_EXTENT}; "
                "give a larger --voxel-size"
            )
        return cls(whole.low, max((extent - 1).bit_length(), 1))

    @property
    def last(self) -> int:
        """The largest coordinate, counted from the origin."""
        return (1 << self.bits) - 1

    def normalise(self, voxels: Array) -> Array:
        """(n, 3) float32 in [-1, 1], for fitting."""
        return (2 * (voxels - self.origin) / self.last - 1).astype(np.float32)

    def holds(self, box: Box) -> bool:
        spans = zip(self.origin, box.low, box.high, strict=True)
        return all(start <= low and high <= start + self.last for start, low, high in spans)

    def to_bytes(self) -> bytes:
        return wire.sint(*self.origin) + wire.uint(self.bits)

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        return cls(tuple(reader.sint(1 << 62) for _ in range(3)), reader.uint(MAX_BITS, least=1))


@dataclass(frozen=True)
class Architecture:
    """Fig. 2 of the paper: `blocks` residual blocks of width x hidden x width, between two linear layers.

    `frequencies` is L in Eq. 1, and `pi` says whether the angles there have their factor of pi.
    """

    frequencies: int
    pi: bool
    width: int
    hidden: int
    blocks: int
    outputs: int

    @property
    def inputs(self) -> int:
        return 3 * (2 * self.frequencies + 1)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Every tensor's shape, in the order of the stream and of the torch module."""
        width, hidden = self.width, self.hidden
        bias_and_norm = [(width,)] * 3
        block = [(hidden, width), (hidden,), (width, hidden), *bias_and_norm]
        head = [(self.outputs, width), (self.outputs,)]
        return [(width, self.inputs), *bias_and_norm, *block * self.blocks, *head]

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes))

    def to_bytes(self) -> bytes:
        """The number of outputs follows from the model, and is not stored."""
        return wire.uint(self.frequencies, self.pi, self.width, self.hidden, self.blocks)

    @classmethod
    def read(cls, reader: wire.Reader, outputs: int) -> Self:
        frequencies, pi = reader.uint(MAX_FREQUENCIES), bool(reader.uint(1))
        width, hidden = reader.uint(MAX_WIDTH, least=1), reader.uint(MAX_WIDTH, least=1)
        architecture = cls(frequencies, pi, width, hidden, reader.uint(MAX_BLOCKS), outputs)
        wire.require(architecture.parameters <= MAX_PARAMETERS, "a network is too large")
        return architecture
