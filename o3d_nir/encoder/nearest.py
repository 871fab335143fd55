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

_OFFSETS = np.array(list(product(range(-4, 5), repeat=3)), np.int64)
_SQUARES = (_OFFSETS**2).sum(axis=1)
_SHELLS = [(square, to_keys(_OFFSETS[square == _SQUARES])) for square in range(25) if square in _SQUARES]


class Nearest(NamedTuple):
    """For each query: its squared distance, one nearest target, and the mean value of all that are as near."""

    squares: Array
    target: Array
    mean: Array


def nearest(queries: Array, targets: Array, values: Array | None = None) -> Nearest:
    """Both sets are sorted keys in one frame. `values` is (targets, k), of any real type."""
    values = np.empty((len(targets), 0), np.float32) if values is None else values.astype(np.float32)
    squares, index = np.zeros(len(queries), np.int64), np.zeros(len(queries), np.int64)
    total, ties = np.zeros((len(queries), values.shape[1]), np.float32), np.zeros(len(queries), np.float32)
    rest = np.arange(len(queries))
    for square, offsets in _SHELLS:
        squares[rest] = square
        _match(queries[rest], rest, offsets, targets, values, Nearest(squares, index, total), ties)
        rest = rest[ties[rest] == 0]
    if len(rest):
        squares[rest], index[rest] = _search_tree(queries[rest], targets)
        total[rest], ties[rest] = values[index[rest]], 1
    return Nearest(squares, index, total / ties[:, None])


def d1_mse(first: Array, second: Array) -> float:
    """The worse of the two mean squared distances between sets of sorted keys."""
    return float(max(nearest(first, second).squares.mean(), nearest(second, first).squares.mean()))


def _search_tree(queries: Array, targets: Array) -> tuple[Array, Array]:
    from scipy.spatial import KDTree

    tree = KDTree(to_voxels(targets), leafsize=256, balanced_tree=False, compact_nodes=False)
    distances, index = tree.query(to_voxels(queries))
    return np.rint(distances**2), index


@kernel
def _match(keys: Array, rows: Array, offsets: Array, targets: Array, values: Array, sums: Nearest, ties: Array) -> None:
    for offset in offsets:
        at = 0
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
            if targets[at] == wanted:
                sums.target[rows[i]] = at
                ties[rows[i]] += 1
                for channel in range(values.shape[1]):
                    sums.mean[rows[i], channel] += values[at, channel]
