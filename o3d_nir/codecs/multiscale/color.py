"""The multiscale colour model, exact or lossy: the mean, then splits and filters from the root down."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.boxes import Box, ModelId
from o3d_nir.cloud import Array
from o3d_nir.codecs import priors
from o3d_nir.codecs.multiscale import colorspace, filtering, splitting
from o3d_nir.codecs.multiscale.cells import Lattice, on_face
from o3d_nir.codecs.multiscale.hierarchy import Stage, build_stages, means_of
from o3d_nir.codecs.multiscale.network import Network, Networks, read_networks, shared_bytes
from o3d_nir.codecs.multiscale.upsampling import VOXEL
from o3d_nir.entropy import arithmetic
from o3d_nir.entropy.arithmetic import Coder, code_plain
from o3d_nir.kernels.jit import kernel
from o3d_nir.kernels.keys import distinct, to_keys
from o3d_nir.kernels.neighbours import FEATURES, Sweep
from o3d_nir.kernels.trace import Trace

MODEL = ModelId("msc", 1)
MAX_STEP = 1 << 18

_SEAM_WEIGHT = 6
"""A voxel at a seam counts this often, so that the chunks on its two sides come close to one colour."""

_FILTERED_STAGES = (0, 3, 6, 9)
_SENTINEL = np.iinfo(np.int64).max


class Steps(NamedTuple):
    """Quantiser steps, in 1 / colorspace.LEVEL; both are 0 for exact coding."""

    luma: int = 0
    chroma: int = 0


@dataclass(frozen=True)
class ColorTargets:
    """What only the encoder has: a chunk's stages, their true means, its price of a bit, and any traces."""

    stages: list[Stage]
    means: list[Array]
    seams: int = 0
    price: float = 0.0
    splits: Trace = field(default_factory=Trace.off)
    filters: Trace = field(default_factory=Trace.off)

    @classmethod
    def of(cls, voxels: Array, box: Box, rgb: Array, exact: bool, seams: int = 0) -> Self:
        stages = _stages(voxels, box, seams)
        values = np.empty(rgb.shape, np.int16)
        colorspace.from_rgb(np.ascontiguousarray(rgb), exact, values)
        return cls(stages, means_of(stages, values), seams)


@dataclass(frozen=True)
class ColorParameters(Networks):
    steps: Steps
    splitter: Network
    filter: Network | None = None

    def to_bytes(self) -> bytes:
        steps = wire.uint(*self.steps) if self.steps.luma else b"\0"
        return shared_bytes(steps, self.splitter, self.filter)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        reader = wire.Reader(data)
        names = priors.read_names(reader)
        if not (luma := reader.uint(MAX_STEP)):
            return cls(Steps(), *read_networks(reader, names, [splitting.EXACT_ROLE]))
        steps = Steps(luma, reader.uint(MAX_STEP, least=1))
        return cls(steps, *read_networks(reader, names, [splitting.LOSSY_ROLE, filtering.ROLE][: len(names)]))

    def encode(self, source: ColorTargets) -> tuple[bytes, Array]:
        """The payload, and the (n, 3) uint8 RGB that it decodes to."""
        coder = arithmetic.writer(256 * len(source.means[0]))
        rgb = self._walk(coder, source)
        return (wire.uint(source.seams) if self.steps.luma else b"") + arithmetic.finish(coder), rgb

    def decode(self, payload: bytes, box: Box, voxels: Array) -> Array:
        return self._read(payload, box, voxels, 0)

    def decode_coarse(self, payload: bytes, box: Box, voxels: Array, level: int) -> tuple[Array, Array]:
        """The middle voxel of each cube of 2^`level` voxels a side, and its mean colour."""
        own = voxels - np.array(box.low, np.int64)
        middles = Lattice(box, VOXEL).middles(distinct(to_keys(own >> level)), level)
        return middles, self._read(payload, box, voxels, level)

    def _read(self, payload: bytes, box: Box, voxels: Array, level: int) -> Array:
        reader = wire.Reader(payload)
        stages = _stages(voxels, box, reader.uint(63) if self.steps.luma else 0)
        unknown = [np.zeros((1, 3), np.int16)] * (len(stages) + 1)
        return self._walk(arithmetic.reader(reader.rest()), ColorTargets(stages, unknown), 3 * level)

    def _walk(self, coder: Coder, source: ColorTargets, last_stage: int = 0) -> Array:
        nodes = np.zeros((1, FEATURES), np.int32)
        _code_root(coder, source.means[-1], nodes)
        splitter = self.splitter.mlp.fork()
        for number, stage in reversed(list(enumerate(source.stages))[last_stage:]):
            above, nodes = nodes, np.empty((len(stage.keys), FEATURES), np.int32)
            splitting.inherit(stage.parents, stage.weights, above, nodes)
            keys = np.append(stage.keys, _SENTINEL)
            this = splitting.Pass(number, keys, nodes, source.means[number], *self.steps, source.price)
            splitting.code_splits(coder, splitter, Sweep.start(splitting.STENCIL), this, source.splits)
            wire.require(not arithmetic.is_spent(coder), "its colours end too early")
            if self.filter and number in _FILTERED_STAGES:
                changes = np.empty((len(nodes), 3), np.int32)
                filtering.propose(
                    self.filter.mlp.fork(), Sweep.start(filtering.STENCIL), this, changes, source.filters
                )
                filtering.apply(coder, this, changes)
        rgb = np.empty((len(nodes), 3), np.uint8)
        colorspace.to_rgb(nodes, not self.steps.luma, rgb)
        return rgb


def _stages(voxels: Array, box: Box, seams: int) -> list[Stage]:
    weights = np.ones(len(voxels), np.int32)
    for face in np.flatnonzero(seams >> np.arange(6) & 1):
        weights[on_face(box, int(face), voxels)] = _SEAM_WEIGHT
    return build_stages(to_keys(voxels - box.low), weights)


@kernel
def _code_root(coder: Coder, mean: Array, nodes: Array) -> None:
    for channel in range(3):
        nodes[0, channel] = code_plain(coder, 15, mean[0, channel] + (1 << 14)) - (1 << 14)
