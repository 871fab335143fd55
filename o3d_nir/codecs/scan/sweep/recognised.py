"""What the encoder recognised in a cloud, for `info`. No decoded value depends on it."""

from dataclasses import dataclass
from typing import Self

from o3d_nir import wire
from o3d_nir.bitstream.boxes import ModelId
from o3d_nir.codecs import priors

SWEEP_MODEL = ModelId("scan", 2)

TRAITS = ("dual returns", "blank rows", "off the origin", "corrected for motion", "only in part")
"""The meaning of each bit of `Recognised.traits`."""


@dataclass(frozen=True)
class Recognised:
    """A lidar with `counts` ticks in a turn, and ranges `step` millionths apart. 0 stands for no lattice."""

    lasers: int = 0
    counts: int = 0
    step: int = 0
    traits: int = 0

    def __str__(self) -> str:
        parts = [f"a sweep of {self.lasers} lasers"]
        parts += [f"{self.counts:,} azimuths a turn"] * bool(self.counts)
        parts += [f"ranges {self.step / 1e6:g} apart"] * bool(self.step)
        return ", ".join(parts + [trait for bit, trait in enumerate(TRAITS) if self.traits >> bit & 1])

    def to_bytes(self) -> bytes:
        return wire.uint(self.lasers, self.counts, self.step, self.traits)

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        return cls(*(reader.uint() for _ in range(4)))

    @classmethod
    def from_shared(cls, shared: bytes) -> Self:
        priors.read_names(reader := wire.Reader(shared))
        return cls.read(reader)
