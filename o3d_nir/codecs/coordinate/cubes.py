"""The non-empty cubes (Section II-B), and their code: an octree whose bits are predicted from neighbours."""

from itertools import product

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.boxes import Box
from o3d_nir.cloud import Array
from o3d_nir.entropy import arithmetic
from o3d_nir.entropy.arithmetic import ONE, Coder, code_bit
from o3d_nir.entropy.logistic import probability
from o3d_nir.kernels.jit import kernel
from o3d_nir.kernels.keys import distinct, parents_of, split, to_keys, to_voxels

MAX_CUBE_BITS = 6
MAX_VOXELS = 1 << 31
"""The most voxels in the cubes of one chunk. The network runs for each."""

_CHILDREN = to_keys(np.array(list(product(range(2), repeat=3)), np.int64))
_AROUND = to_keys(np.array(list(product(range(-1, 2), repeat=3)), np.int64))
_CONTEXTS, _STATES = 12, 256
_RATE = 10


def cubes_of(voxels: Array, bits: int) -> Array:
    """(m, 3) int64, sorted: the cubes of 2**bits voxels a side that hold the voxels. Cube 0 starts at 0."""
    cubes = voxels >> bits
    low = cubes.min(axis=0)
    return to_voxels(distinct(to_keys(cubes - low))) + low


def inside_cube(bits: int) -> Array:
    """(8**bits, 3) int64, sorted: each voxel's offset from its cube's corner."""
    return np.indices((1 << bits,) * 3, np.int64).reshape(3, -1).T.copy()


def encode(cubes: Array, box: Box, bits: int) -> bytes:
    """Code the sorted cubes of a chunk."""
    low, high = _bounds(box, bits)
    levels = [to_keys(cubes - low)]
    for _ in range(_depth(low, high)):
        levels.append(parents_of(levels[-1]))
    coder = arithmetic.writer(16 * sum(map(len, levels)))
    weights = np.zeros((_CONTEXTS, _STATES), np.int64)
    for parents, children in zip(levels[:0:-1], levels[-2::-1], strict=True):
        _descend(coder, weights, parents, children)
    return arithmetic.finish(coder)


def decode(data: bytes, box: Box, bits: int, most: int) -> Array:
    """The sorted cubes of a chunk that has no more than `most`."""
    low, high = _bounds(box, bits)
    coder = arithmetic.reader(data)
    weights = np.zeros((_CONTEXTS, _STATES), np.int64)
    keys = np.zeros(1, np.int64)
    for _ in range(_depth(low, high)):
        keys = _descend(coder, weights, keys, keys[:0])
        wire.require(0 < len(keys) <= most, "a chunk has no cubes, or more than voxels")
        wire.require(len(keys) << 3 * bits <= MAX_VOXELS, "a chunk's cubes hold too many voxels")
    cubes = to_voxels(keys) + low
    wire.require((cubes <= high).all(), "a cube lies outside its chunk")
    return cubes


def _bounds(box: Box, bits: int) -> tuple[Array, Array]:
    return np.array(box.low) >> bits, np.array(box.high) >> bits


def _depth(low: Array, high: Array) -> int:
    return int((high - low).max()).bit_length()


def _descend(coder: Coder, weights: Array, parents: Array, known: Array) -> Array:
    """Write `known`, the keys of the parents' occupied children, or read them."""
    keys = np.sort((2 * parents[:, None] + _CHILDREN).ravel())
    occupied = np.isin(keys, known)
    _code_level(coder, weights, keys, occupied, np.zeros((3, len(_AROUND)), np.int64))
    return keys[occupied]


@kernel
def _code_level(coder: Coder, weights: Array, keys: Array, occupied: Array, room: Array) -> None:
    """Logistic regression, learnt as it goes, on one weight from each of a few contexts."""
    cursors, near, contexts = room[0], room[1], room[2]
    for i in range(len(keys)):
        before = after = 0
        for j in range(len(_AROUND)):
            wanted = keys[i] + _AROUND[j]
            while cursors[j] < len(keys) - 1 and keys[cursors[j]] < wanted:
                cursors[j] += 1
            # A neighbour that is not coded yet counts as occupied when its parent is.
            near[j] = keys[cursors[j]] == wanted and (cursors[j] >= i or occupied[cursors[j]])
            before += near[j] * (j < 13)
            after += near[j] * (j > 13)
        x, y, z = split(keys[i])
        child = (x & 1) << 2 | (y & 1) << 1 | z & 1
        contexts[:_CONTEXTS] = 0
        for k in range(9):
            if k != 4:
                # The three planes through the cube, and the three that lie one step back.
                row, column = k // 3, k % 3
                for plane, j in enumerate((9 + k, 9 * row + 3 + column, 3 * k + 1)):
                    contexts[plane] = contexts[plane] << 1 | near[j]
                for plane, j in enumerate((k, 9 * row + column, 3 * k)):
                    contexts[3 + plane] = contexts[3 + plane] << 1 | near[j]
        faces = near[4] << 2 | near[10] << 1 | near[12]
        contexts[6] = child << 3 | faces
        contexts[7] = faces << 3 | near[22] << 2 | near[16] << 1 | near[14]
        contexts[8] = before << 4 | after
        contexts[9] = before << 3 | child
        contexts[10] = after << 3 | child
        contexts[11] = faces
        logit = 0
        for k in range(_CONTEXTS):
            logit += weights[k, contexts[k]]
        chance = probability(logit)
        occupied[i] = code_bit(coder, chance, occupied[i])
        for k in range(_CONTEXTS):
            weights[k, contexts[k]] += occupied[i] * ONE - chance + (1 << _RATE - 1) >> _RATE
