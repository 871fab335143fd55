"""A multiscale network: a shipped prior, plus the correction that was fitted to one cloud."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs import priors
from o3d_nir.entropy.weights import Weights, layer_shapes
from o3d_nir.errors import InputError
from o3d_nir.kernels.mlp import FRACTION, Layout, Mlp

if TYPE_CHECKING:
    from o3d_nir.codecs.trained import Trained

_NO_CORRECTION = b"\0"
"""No weights start so, since their divisor is at least 1."""

_WITH_FIRST_LAYER = wire.uint((1 << 20) + 1)
"""Nor so, since it is at most 2^20. Only version 2 of the models has such corrections."""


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
    """`correction` is added to the last layers. A fit leaves out the first, which is too large to pay for."""

    prior: Prior
    correction: Weights | None = None

    @classmethod
    def shipped(cls, role: Role) -> Self:
        return cls(load_prior(role, priors.CURRENT[role.name]))

    def to_bytes(self) -> bytes:
        """The correction. A model's shared bytes start with the names of its priors."""
        if not self.correction:
            return _NO_CORRECTION
        return _WITH_FIRST_LAYER * (self.version - 1) + self.correction.to_bytes()

    @classmethod
    def read(cls, reader: wire.Reader, prior: Prior) -> Self:
        if reader.skip(_NO_CORRECTION):
            return cls(prior)
        corrected = prior.weights.levels[0 if reader.skip(_WITH_FIRST_LAYER) else 2 :]
        return cls(prior, Weights.read(reader, [level.shape for level in corrected]))

    @property
    def version(self) -> int:
        """The least of a model that can hold it."""
        return 2 if self.correction and len(self.correction.levels) == len(self.prior.weights.levels) else 1

    @property
    def key(self) -> str:
        """Its name among a user's trained weights."""
        return f"{self.prior.role.name}-{self.prior.name}"

    def trained(self, trained: Trained | None) -> Self | None:
        """With the user's correction to its prior, if they have one."""
        if not (trained and (correction := trained.weights.get(self.key))):
            return None
        shapes = [level.shape for level in self.prior.weights.levels]
        if [level.shape for level in correction.levels] not in (shapes, shapes[2:]):
            raise InputError(f"the trained weights do not fit the prior {self.key}")
        return type(self)(self.prior, correction)

    def refitted(self, later: Weights) -> Self:
        """With another correction for the layers after the first."""
        if self.correction and self.version == 2:
            divisor = self.correction.divisor
            rest = Weights.quantise((level / later.divisor for level in later.levels), divisor)
            later = Weights([*self.correction.levels[:2], *rest.levels], divisor)
        return type(self)(self.prior, later)

    @cached_property
    def mlp(self) -> Mlp:
        if not self.correction:
            return self.prior.mlp
        tensors = self.prior.weights.fixed_point(FRACTION)
        for tensor, change in zip(tensors[::-1], self.correction.fixed_point(FRACTION)[::-1], strict=False):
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


class Networks:
    """What the parameters of both multiscale models tell of their `networks`."""

    @property
    def networks(self) -> list[Network]:
        return [value for value in vars(self).values() if isinstance(value, Network)]

    @property
    def version(self) -> int:
        return max(network.version for network in self.networks)

    @property
    def named_weights(self) -> dict[str, Weights]:
        """As `Trained.weights` has them."""
        return {network.key: network.correction for network in self.networks if network.correction}
