"""Chooses the upsampler's threshold: the one with the least D1 error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from o3d_nir.bitstream import wire
from o3d_nir.bitstream.multiscale.geometry import THRESHOLD_UNIT
from o3d_nir.bitstream.multiscale.network import Network
from o3d_nir.bitstream.multiscale.upsampling import SIDE, VOXEL, Cells, Selection, upsample
from o3d_nir.cloud import Array
from o3d_nir.encoder.nearest import nearest
from o3d_nir.threads import parallel_map

_LOWEST, _HIGHEST = 12, 96
"""The thresholds tried, in THRESHOLD_UNIT."""

_QUERIES = 60_000


class Choice(NamedTuple):
    """`keys` are each part's sorted voxels. `error` estimates their D1, as a mean squared distance."""

    selection: Selection
    keys: list[Array]
    error: float


class _Candidates(NamedTuple):
    """One part's voxels at the lowest threshold, and the distances of a sample of them to the original."""

    keys: Array
    scores: Array
    original: Array
    sampled_scores: Array
    sampled_squares: Array
    stride: int


def choose(network: Network, cells: Sequence[Cells], originals: Sequence[Array], pooling: int) -> Choice:
    """A higher threshold trades error from decoded to original for error the other way. D1 is the worse."""
    stride = sum(map(len, originals)) // _QUERIES | 1

    def candidates(some: Cells, original: Array) -> _Candidates:
        room = len(some.keys) * min(-(-some.pitch // VOXEL), SIDE) ** 3
        found = upsample(network.mlp, some, Selection(_LOWEST * THRESHOLD_UNIT, pooling), room)
        keys, scores = wire.present(found, "unreachable: there is room for every voxel")
        order = np.argsort(keys)
        keys, scores = keys[order], scores[order]
        return _Candidates(keys, scores, original, scores[::stride], nearest(keys[::stride], original).squares, stride)

    parts = parallel_map(candidates, cells, originals)
    low, high = _LOWEST, _HIGHEST
    errors = {}
    while low <= high:
        threshold = (low + high) // 2
        sums = np.sum(parallel_map(_errors, parts, [threshold * THRESHOLD_UNIT] * len(parts)), axis=0)
        forward, backward = sums[0] / max(sums[1], 1), sums[2] / sums[3]
        errors[threshold * THRESHOLD_UNIT] = max(forward, backward)
        low, high = (threshold + 1, high) if forward > backward else (low, threshold - 1)
    best = min(errors, key=errors.__getitem__)
    return Choice(Selection(best, pooling), [part.keys[part.scores > best] for part in parts], errors[best])


def _errors(part: _Candidates, threshold: int) -> tuple[int, int, int, int]:
    """The sum and the count of squared distances, from decoded to original and then back."""
    forward = part.sampled_squares[part.sampled_scores > threshold]
    backward = nearest(part.original[:: part.stride], part.keys[part.scores > threshold]).squares
    return forward.sum(), len(forward), backward.sum(), len(backward)
