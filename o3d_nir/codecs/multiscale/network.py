"""A multiscale network: a shipped prior, plus the correction that was fitted to one cloud."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs import priors
from o3d_nir.entropy.weights import Weights, layer_shapes
from o3d_nir.kernels.mlp import FRACTION, Layout, Mlp

_NO_CORRECTION = b"\0"
"""No weights start so, since their divisor is at least 1."""


@dataclass(frozen=True)
class Role:
    """A place for a network in a model: what goes in and out. The prior decides the hidden layers."""

    name: str
    inputs: int
    outputs: int
    binary: bool

    def pack(self, tensors: Sequence[Array]) -> Mlp:
        layouts: list[Layout] = ["dense"] * (len(tensors) // 2)
        return Mlp.pack(tensors, ["bits", *layouts[2:], "rows"] if self.binary else layouts)

    def shapes(self, hidden: Sequence[int]) -> list[tuple[int, ...]]:
        return layer_shapes([self.inputs, *hidden, self.outputs])


@dataclass(frozen=True, eq=False)
class Prior:
    """It has no `name` while it is being trained."""

    role: Role
    weights: Weights
    name: str = ""

    @cached_property
    def mlp(self) -> Mlp:
        return self.role.pack(self.weights.fixed_point(FRACTION))

    def save(self, folder: Path) -> Path:
        hidden = self.weights.hidden
        return priors.save(folder, self.role.name, wire.uint(len(hidden), *hidden) + self.weights.to_bytes())


@cache
def load_prior(role: Role, name: str) -> Prior:
    reader = wire.Reader(priors.load(role.name, name))
    hidden = [reader.uint() for _ in range(reader.uint())]
    return Prior(role, Weights.read(reader, role.shapes(hidden)), name)


@dataclass(frozen=True, eq=False)
class Network:
    """`correction` is added to every layer after the first, which is too large to pay for."""

    prior: Prior
    correction: Weights | None = None

    @classmethod
    def shipped(cls, role: Role) -> Self:
        return cls(load_prior(role, priors.CURRENT[role.name]))

    def to_bytes(self) -> bytes:
        """The correction. A model's shared bytes start with the names of its priors."""
        return self.correction.to_bytes() if self.correction else _NO_CORRECTION

    @classmethod
    def read(cls, reader: wire.Reader, prior: Prior) -> Self:
        if reader.skip(_NO_CORRECTION):
            return cls(prior)
        return cls(prior, Weights.read(reader, [level.shape for level in prior.weights.levels[2:]]))

    @cached_property
    def mlp(self) -> Mlp:
        if not self.correction:
            return self.prior.mlp
        tensors = self.prior.weights.fixed_point(FRACTION)
        for tensor, change in zip(tensors[2:], self.correction.fixed_point(FRACTION), strict=True):
            tensor += change
        return self.prior.role.pack(tensors)


def shared_bytes(settings: bytes, *networks: Network | None) -> bytes:
    """A multiscale model's shared bytes: its priors' names, its settings, and its corrections."""
    used = [network for network in networks if network]
    names = priors.names_bytes(network.prior.name for network in used)
    return b"".join([names, settings, *(network.to_bytes() for network in used)])


def read_networks(reader: wire.Reader, names: Sequence[str], roles: Sequence[Role]) -> list[Network]:
    """From the corrections, which end the shared bytes."""
    wire.require(len(names) == len(roles), "a model has other networks than it needs")
    networks = [Network.read(reader, prior) for prior in map(load_prior, roles, names, strict=True)]
    reader.finish()
    return networks
