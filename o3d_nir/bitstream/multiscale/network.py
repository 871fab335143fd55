"""A multiscale network: a shipped prior, plus the correction that was fitted to one cloud."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from o3d_nir.bitstream import wire
from o3d_nir.bitstream.weights import Weights
from o3d_nir.cloud import Array
from o3d_nir.errors import StreamError
from o3d_nir.kernels.mlp import FRACTION, Layout, Mlp

PRIORS = Path(__file__).parents[2] / "priors"
_DIGEST_BYTES = 3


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
        """Of each layer's weights and bias, in turn."""
        layers = zip([self.inputs, *hidden], [*hidden, self.outputs], strict=True)
        return [shape for inputs, outputs in layers for shape in ((outputs, inputs), (outputs,))]


@dataclass(frozen=True, eq=False)
class Prior:
    role: Role
    weights: Weights
    digest: bytes = b""

    @cached_property
    def mlp(self) -> Mlp:
        return self.role.pack(self.weights.fixed_point(FRACTION))

    def save(self, folder: Path) -> Path:
        hidden = [len(bias) for bias in self.weights.levels[1:-1:2]]
        data = wire.uint(len(hidden), *hidden) + self.weights.to_bytes()
        path = folder / f"{self.role.name}-{_digest(data).hex()}.prior"
        path.write_bytes(data)
        return path


@cache
def load_prior(role: Role, digest: bytes) -> Prior:
    path = PRIORS / f"{role.name}-{digest.hex()}.prior"
    if not path.exists():
        raise StreamError(f"the stream needs the prior {path.stem}, which is not installed; upgrade o3d-nir")
    reader = wire.Reader(path.read_bytes())
    if _digest(reader.data) != digest:
        raise StreamError(f"the installed prior {path.stem} is damaged; reinstall o3d-nir")
    hidden = [reader.uint() for _ in range(reader.uint())]
    return Prior(role, Weights.read(reader, role.shapes(hidden)), digest)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


@dataclass(frozen=True, eq=False)
class Network:
    """`correction` is added to every layer after the first, which is too large to pay for."""

    prior: Prior
    correction: Weights | None = None

    @classmethod
    def shipped(cls, role: Role) -> Self:
        (path,) = PRIORS.glob(f"{role.name}-*.prior")
        return cls(load_prior(role, bytes.fromhex(path.stem.rpartition("-")[2])))

    def to_bytes(self) -> bytes:
        return self.prior.digest + (b"\1" + self.correction.to_bytes() if self.correction else b"\0")

    @classmethod
    def read(cls, reader: wire.Reader, role: Role) -> Self:
        prior = load_prior(role, reader.take(_DIGEST_BYTES))
        shapes = [level.shape for level in prior.weights.levels[2:]]
        return cls(prior, Weights.read(reader, shapes) if reader.uint(1) else None)

    @cached_property
    def mlp(self) -> Mlp:
        if not self.correction:
            return self.prior.mlp
        tensors = self.prior.weights.fixed_point(FRACTION)
        for tensor, change in zip(tensors[2:], self.correction.fixed_point(FRACTION), strict=True):
            tensor += change
        return self.prior.role.pack(tensors)
