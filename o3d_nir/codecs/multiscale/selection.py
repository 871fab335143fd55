"""Plans the stages of upsampling, and chooses the last one's threshold for the least D1 error."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from o3d_nir.bitstream.container import MAX_CHUNK_ROWS
from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.cells import Lattice, density_class
from o3d_nir.codecs.multiscale.geometry import THRESHOLD_UNIT, Stage
from o3d_nir.codecs.multiscale.network import Network
from o3d_nir.codecs.multiscale.upsampling import VOXEL, Cells, Selection, upsample
from o3d_nir.kernels.keys import X, Y, Z, to_voxels
from o3d_nir.machine import parallel_map
from o3d_nir.spatial.grids import is_sparse, occupied
from o3d_nir.spatial.nearest import nearest

_LOWEST, _HIGHEST = 12, 96
"""The thresholds tried, in THRESHOLD_UNIT."""

_HIGHEST_IF_THIN = 20
"""On a thinly sampled surface a column expects well under one voxel, so a higher one empties patches."""

_QUERIES = 60_000
_LEAST_KEPT = 0.9
"""Fewer voxels than this share of the original's would leave holes, even where D1 does not mind."""

_EARLY_SELECTION = Selection(48 * THRESHOLD_UNIT, 8)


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


def plan_stages(lattices: Sequence[Lattice], originals: Sequence[Array]) -> list[Stage]:
    """Cells of 4 voxels or more take a second stage at half their side, and so on while that is 5 or more."""
    pitches = [lattices[0].pitch]
    # A sparse cloud has no closed surface to mend, and an early stage would drop some of its points.
    mend = not is_sparse(to_voxels(max(originals, key=len)))
    while mend and pitches[-1] >= (4 if len(pitches) == 1 else 5) * VOXEL:
        pitches.append(-(-pitches[-1] // (2 * VOXEL)) * VOXEL)
    stages = []
    for pitch in pitches:
        cells = parallel_map(
            Lattice.cells_of, [replace(lattice, pitch=pitch) for lattice in lattices], originals
        )
        voxels, strays = sum(map(len, originals)), sum(map(_strays, cells))
        # A few outliers would otherwise make a dense surface look sparse.
        strays *= strays < voxels / 4 and strays < sum(map(len, cells))
        density = density_class(voxels - strays, sum(map(len, cells)) - strays, pitch)
        stages.append(Stage(pitch, density, _EARLY_SELECTION))
    return stages


def _strays(cells: Array) -> int:
    """The cells that are alone in their block of 4 x 4 x 4."""
    return int((np.unique(cells & ~(3 * (X + Y + Z)), return_counts=True)[1] == 1).sum())


def room(pitch: int, cells: Array) -> int:
    """The most voxels that the cells can hold, or that a decoder would take."""
    return min(len(cells) * (pitch // VOXEL + 1) ** 3, 16 * MAX_CHUNK_ROWS)


def choose(network: Network, cells: Sequence[Cells], originals: Sequence[Array], pooling: int) -> Choice:
    """A higher threshold trades error from decoded to original for error the other way. D1 is the worse."""
    stride = sum(map(len, originals)) // _QUERIES | 1

    def candidates(some: Cells, original: Array) -> _Candidates:
        keys, scores = upsample(
            network.mlp, some, Selection(_LOWEST * THRESHOLD_UNIT, pooling), room(some.sides[0], some.keys)
        )
        order = np.argsort(keys)
        keys, scores = keys[order], scores[order]
        return _Candidates(
            keys, scores, original, scores[::stride], nearest(keys[::stride], original).squares, stride
        )

    parts = parallel_map(candidates, cells, originals)
    low, high = _LOWEST, _HIGHEST_IF_THIN if cells[0].guessed and _is_thin(originals) else _HIGHEST
    errors = {}
    while low <= high:
        threshold = (low + high) // 2
        sums = np.sum(parallel_map(_errors, parts, [threshold * THRESHOLD_UNIT] * len(parts)), axis=0)
        forward, backward = sums[0] / max(sums[1], 1), sums[2] / sums[3]
        if sums[1] < _LEAST_KEPT * sums[3] and threshold > _LOWEST:
            high = threshold - 1
            continue
        errors[threshold * THRESHOLD_UNIT] = max(forward, backward)
        low, high = (threshold + 1, high) if forward > backward else (low, threshold - 1)
    best = min(errors, key=errors.__getitem__)
    return Choice(Selection(best, pooling), [part.keys[part.scores > best] for part in parts], errors[best])


def _is_thin(originals: Sequence[Array]) -> bool:
    """On a closed surface, about four voxels share a parent."""
    voxels = to_voxels(max(originals, key=len))
    return len(voxels) < 3 * occupied(voxels, 1)


def _errors(part: _Candidates, threshold: int) -> tuple[int, int, int, int]:
    """The sum and the count of squared distances, from decoded to original and then back."""
    forward = part.sampled_squares[part.sampled_scores > threshold]
    backward = nearest(part.original[:: part.stride], part.keys[part.scores > threshold]).squares
    return forward.sum(), len(forward), backward.sum(), len(backward)
