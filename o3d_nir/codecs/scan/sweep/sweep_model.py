"""The section of the scan coder's version 2, which adds sweeps and a prior to version 1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, cached_property
from typing import Self

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs import priors
from o3d_nir.codecs.scan.model import ScanModel
from o3d_nir.codecs.scan.plan import Fields
from o3d_nir.codecs.scan.series import Expert, shapes
from o3d_nir.codecs.scan.sweep.recognised import Recognised
from o3d_nir.codecs.scan.sweep.sweep_plan import SWEEP, SweepPlan
from o3d_nir.entropy.weights import Weights
from o3d_nir.kernels.mlp import FRACTION, UNIT

ROLE = "sweep"


class Predicted(IntEnum):
    """What each of the prior's experts was trained on."""

    RANGE = 0
    INTENSITY = 1


@cache
def prior_experts(name: str) -> Sequence[Expert]:
    """A prior's file holds experts, as a section of version 1 does."""
    return ScanModel.from_bytes(priors.load(ROLE, name)).experts


def corrected(expert: Expert, correction: Weights) -> Expert:
    pairs = zip(expert.weights.fixed_point(FRACTION), correction.fixed_point(FRACTION), strict=True)
    return replace(expert, weights=Weights([start + change for start, change in pairs], UNIT))


@dataclass(frozen=True)
class SweepModel:
    """Series number the `prior`'s experts first, with any `corrections`, and then the stream's `own`."""

    prior: str
    recognised: Recognised
    corrections: Mapping[int, Weights] = field(default_factory=dict)
    own: Sequence[Expert] = ()

    @cached_property
    def experts(self) -> Sequence[Expert]:
        prior = enumerate(prior_experts(self.prior))
        return [
            *(corrected(one, self.corrections[k]) if k in self.corrections else one for k, one in prior),
            *self.own,
        ]

    def to_bytes(self) -> bytes:
        head = priors.names_bytes([self.prior]) + self.recognised.to_bytes()
        corrections = [weights.to_bytes() for _, weights in sorted(self.corrections.items())]
        present = wire.uint(sum(1 << k for k in self.corrections))
        return b"".join([head, present, *corrections, ScanModel(self.own).to_bytes()])

    @classmethod
    def from_bytes(cls, shared: bytes) -> Self:
        prior, *others = priors.read_names(reader := wire.Reader(shared))
        wire.require(not others, "it names a prior of another role")
        recognised, experts = Recognised.read(reader), prior_experts(prior)
        present = reader.uint((1 << len(experts)) - 1)
        corrections = {
            k: Weights.read(reader, shapes(one.weights.hidden))
            for k, one in enumerate(experts)
            if present >> k & 1
        }
        return cls(prior, recognised, corrections, ScanModel.from_bytes(reader.rest()).experts)

    def decode(self, payload: bytes, fields: Fields, rows: int, voxels: Array | None) -> list[Array]:
        model, reader = ScanModel(self.experts), wire.Reader(payload)
        if not reader.skip(SWEEP):
            return model.decode(payload, fields, rows, voxels)
        return model.follow(SweepPlan.read(reader, fields, rows).walk, reader, fields, rows, voxels)
