"""The scan coder's section: the networks that its chunks share, and the decoding of one chunk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from o3d_nir import wire
from o3d_nir.bitstream.boxes import ModelId
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import packing
from o3d_nir.codecs.scan.plan import Fields, Plan, Walk
from o3d_nir.codecs.scan.series import Expert

MODEL = ModelId("scan", 1)
MAX_EXPERTS, MAX_WEIGHTS = 64, 1 << 20

RECORDS = b"\x40"
"""Starts a payload that has no plan, but whole rows through LZMA."""


@dataclass(frozen=True)
class ScanModel:
    experts: Sequence[Expert] = ()

    def to_bytes(self) -> bytes:
        return b"".join(expert.to_bytes() for expert in self.experts)

    @classmethod
    def from_bytes(cls, shared: bytes) -> Self:
        reader, experts = wire.Reader(shared), []
        while reader.remaining:
            experts.append(Expert.read(reader))
            weights = sum(tensor.size for expert in experts for tensor in expert.weights.levels)
            wire.require(len(experts) <= MAX_EXPERTS and weights <= MAX_WEIGHTS, "its networks are too large")
        return cls(experts)

    def decode(self, payload: bytes, fields: Fields, rows: int, voxels: Array | None) -> list[Array]:
        """The columns. `voxels` are the rows' positions, where another model has coded them."""
        if payload.startswith(RECORDS):
            return packing.unpack_records(payload[1:], [dtype for _, dtype in fields], rows)
        reader = wire.Reader(payload)
        return self.follow(Plan.read(reader, fields, rows).walk, reader, fields, rows, voxels)

    def follow(
        self, walk: Walk, reader: wire.Reader, fields: Fields, rows: int, voxels: Array | None
    ) -> list[Array]:
        """The columns of a plan's `walk`, whose series are the rest of the `reader`."""
        steps = walk(fields, rows, voxels, lambda _, setting: setting.read(reader.blob(), self.experts))
        columns = {column: values() for column, values in steps}
        reader.finish()
        return [columns[column] for column in range(len(fields))]


def series_sizes(payload: bytes, fields: Fields, rows: int) -> list[int]:
    """The bytes of each series of a payload with a plan, in the order in which they are coded."""
    reader, sizes = wire.Reader(payload), []
    Plan.read(reader, fields, rows)
    while reader.remaining:
        sizes.append(len(reader.blob()))
    return sizes
