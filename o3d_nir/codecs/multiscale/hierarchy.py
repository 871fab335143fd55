"""The binary tree that colour is coded on.

Each stage merges the pairs of nodes along one axis: z, then y, then x, and so on up to one root. A stage's
keys are rotated so that its merging axis comes last. Pairs are then adjacent, and one walk serves all three.
"""

from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import kernel
from o3d_nir.kernels.keys import BITS, MASK
from o3d_nir.kernels.neighbours import lifted


class Stage(NamedTuple):
    """Sorted `keys`, the voxels under each node, and each node's index in the next coarser stage."""

    keys: Array
    weights: Array
    parents: Array


def build_stages(keys: Array, weights: Array | None = None) -> list[Stage]:
    """The stages from the sorted voxel `keys` up to, but without, the root. `weights` are int32."""
    stages = []
    weights = np.ones(len(keys), np.int32) if weights is None else weights
    while len(keys) > 1:
        stage = Stage(keys, weights, np.empty(len(keys), np.int32))
        starts = np.zeros((int(np.bitwise_or.reduce(keys)) & MASK) // 2 + 2, np.int64)
        keys, weights = np.empty_like(keys), np.zeros_like(weights)
        count = _merge(stage, starts, keys, weights)
        keys, weights = keys[:count].copy(), weights[:count].copy()
        stages.append(stage)
    return stages


def means_of(stages: list[Stage], values: Array) -> list[Array]:
    """Each stage's (nodes, 3) int16 weighted means, and last the root's, from the voxels' `values`.

    A mean and the pair's difference give back both children exactly.
    """
    means = [values]
    for stage in stages:
        means.append(np.empty((stage.parents.max() + 1, 3), np.int16))
        _lift(stage, means[-2], means[-1])
    return means


@kernel
def _merge(stage: Stage, starts: Array, keys: Array, weights: Array) -> int:
    """A counting sort on the halved last coordinate, which becomes the first."""
    previous = -1
    for key in stage.keys:
        starts[((key & MASK) >> 1) + 1] += key >> 1 != previous
        previous = key >> 1
    for i in range(1, len(starts)):
        starts[i] += starts[i - 1]
    previous = -1
    for i, key in enumerate(stage.keys):
        half = (key & MASK) >> 1
        starts[half] += key >> 1 != previous
        previous = key >> 1
        parent = starts[half] - 1
        keys[parent] = half << 2 * BITS | key >> BITS
        weights[parent] += stage.weights[i]
        stage.parents[i] = parent
    return starts[-1]


@kernel
def _lift(stage: Stage, values: Array, means: Array) -> None:
    for i, parent in enumerate(stage.parents):
        second = i > 0 and stage.parents[i - 1] == parent
        for channel in range(3):
            if second:
                difference = values[i, channel] - values[i - 1, channel]
                means[parent, channel] += lifted(difference, stage.weights[i - 1], stage.weights[i])
            else:
                means[parent, channel] = values[i, channel]
