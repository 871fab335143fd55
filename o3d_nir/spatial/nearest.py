"""Nearest neighbours between two sets of voxels that nearly coincide.

Almost every voxel has its nearest within a step or two, so a few merges of sorted keys find it several times
faster than a k-d tree. The tree takes the rest.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import kernel
from o3d_nir.kernels.keys import to_keys, to_voxels

_OFFSETS = np.array(list(product(range(-6, 7), repeat=3)), np.int64)
_SQUARES = (_OFFSETS**2).sum(axis=1)
_SHELLS = [(square, to_keys(_OFFSETS[square == _SQUARES])) for square in range(49) if square in _SQUARES]


class Nearest(NamedTuple):
    """Each query's squared distance, and every (query, target) pair at that distance, as two index arrays."""

    squares: Array
    pairs: tuple[Array, Array]

    @property
    def target(self) -> Array:
        """One nearest target for each query."""
        target = np.empty(len(self.squares), np.int64)
        target[self.pairs[0]] = self.pairs[1]
        return target


def nearest(queries: Array, targets: Array) -> Nearest:
    """Both sets are sorted keys in one frame."""
    squares = np.full(len(queries), -1)
    rest = np.arange(len(queries))
    pairs = [np.empty((2, 0), np.int64)]
    for square, offsets in _SHELLS:
        keys, found = queries[rest], np.empty((2, len(rest)), np.int64)
        for offset in offsets if len(rest) else ():
            query, target = found[:, : _join(keys, offset, targets, found)]
            pairs.append(np.stack([rest[query], target]))
            squares[pairs[-1][0]] = square
        rest = rest[squares[rest] < 0]
    if len(rest):
        squares[rest], target = _search_tree(queries[rest], targets)
        pairs.append(np.stack([rest, target]))
    query, target = np.concatenate(pairs, axis=1)
    return Nearest(squares, (query, target))


def _search_tree(queries: Array, targets: Array) -> tuple[Array, Array]:
    from scipy.spatial import KDTree

    tree = KDTree(to_voxels(targets), leafsize=256, balanced_tree=False, compact_nodes=False)
    distances, index = tree.query(to_voxels(queries))
    return np.rint(distances**2), index


@kernel
def _join(keys: Array, offset: int, targets: Array, found: Array) -> int:
    """List the (i, j) with keys[i] + offset == targets[j] in `found`, by galloping. Returns their number."""
    at = count = 0
    for i in range(len(keys)):
        wanted = keys[i] + offset
        stride = 1
        while at + stride < len(targets) and targets[at + stride] <= wanted:
            at += stride
            stride *= 2
        while stride > 1:
            stride >>= 1
            if at + stride < len(targets) and targets[at + stride] <= wanted:
                at += stride
        found[0, count], found[1, count] = i, at
        count += targets[at] == wanted
    return count
