"""Lossy geometry: from occupied cells to the voxels inside them, in one step.

A network reads the cells in a ball around each cell and gives the chance of each of SIDE**3 places in it.
A voxel takes the place nearest its centre, so one network serves every pitch up to SIDE.

The ball is first turned by one of the cube's 48 symmetries, so that the surface always faces the same way.
Each column of voxels then crosses the surface, and keeps about as many voxels as it expects to hold. A plain
threshold would leave holes wherever the network is unsure of the surface's depth.
"""

from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.network import Role
from o3d_nir.entropy.arithmetic import ONE
from o3d_nir.entropy.logistic import probability
from o3d_nir.kernels import window
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.keys import BITS, split
from o3d_nir.kernels.mlp import Mlp, bit_layer, dense_layers, list_bits, output_row
from o3d_nir.kernels.trace import Trace, draw, record, wanted
from o3d_nir.kernels.window import BitTable, Window

SIDE = 12
VOXEL = 240
"""Pitches and the sides of cells are in 1 / VOXEL of a voxel."""

BALL = Window.where(lambda x, y, z: x * x + y * y + z * z <= 20)
DENSITIES = 32

_BALL_LINES, _BALL_WORDS, _OFFSETS = BALL.lines, BALL.words, BALL.offsets
_NEARNESS = np.maximum(7 - (_OFFSETS**2).sum(axis=1), 0)
_AXES = np.array(list(permutations(range(3))), np.int64)
_LONG_BIT, _UNEVEN_BIT, _WIDE_BIT, _GUESSED_BIT, _DENSITY_BIT = 13, 16, 19, 22, 32

ROLE = Role("upsampling", 64 * (_BALL_WORDS + 1), SIDE**3, binary=True)


def _turned_bits() -> Array:
    """(48, bits): where each symmetry takes each bit of the ball. Symmetry = 8 * permutation + flips."""
    index = np.zeros((2 * window.REACH + 1,) * 3, np.int16)
    index[*_OFFSETS.T] = np.arange(len(_OFFSETS))
    index[0, 0, 0] = len(_OFFSETS) - 1  # every spare bit has this offset too
    flips = np.array(list(product((1, -1), repeat=3)))
    return np.array([index[*(_OFFSETS[:, axes] * flip).T] for axes in _AXES for flip in flips])


_TURNED = _turned_bits()


class Cells(NamedTuple):
    """Sorted `keys` of cells, and how they hold voxels.

    Along each axis, the centre of the box's voxel v lies at (2v + 1) * VOXEL / 2 + `phase`, and cell c spans
    c to c + 1 times `sides`. Cells outside the box, which has `extent` voxels, are context only.
    Cells are `guessed` if they were not coded, but hold the voxels of an earlier upsampling.
    """

    keys: Array
    sides: Array
    phase: Array
    extent: Array
    density: int
    guessed: bool


class Selection(NamedTuple):
    """A voxel is kept if its score, in 1 / ONE, passes `threshold`. `pooling` / 8 of it is its column's."""

    threshold: int
    pooling: int


class _Room(NamedTuple):
    """For the cell at hand, along each turned axis: its voxel count, their parts of a key and of a place."""

    counts: Array
    keys: Array
    places: Array
    moments: Array
    column: Array


def upsample(mlp: Mlp, cells: Cells, selection: Selection, limit: int) -> tuple[Array, Array]:
    """The keys of the voxels, cell by cell, and their scores. More than `limit` of them is damage."""
    keys, scores = np.empty(limit, np.int64), np.empty(limit, np.int32)
    count = _upsample(mlp.fork(), BitTable.empty(), cells, _room(), selection, keys, scores)
    wire.require(count >= 0, "it holds more voxels than it declares")
    return keys[:count], scores[:count]


def trace_cells(mlp: Mlp, cells: Cells, voxels: Array, trace: Trace) -> None:
    """Record what the network sees of the cells, given the sorted keys of the true `voxels`.

    A cell's targets are pairs: the place of one of its voxels, and that voxel's occupancy.
    """
    _trace_cells(mlp.fork(), BitTable.empty(), cells, _room(), voxels, trace)


def _room() -> _Room:
    return _Room(*(np.zeros(shape, np.int64) for shape in (3, (3, SIDE), (3, SIDE), (4, 3), SIDE)))  # type: ignore[arg-type]


@inline
def _symmetry(bits: Array, count: int, moments: Array) -> int:
    """The symmetry that puts the least spread axis last, and fixes the signs of the slopes and the bulge."""
    moments[:] = 0
    for k in range(count):
        nearness = _NEARNESS[bits[k]]
        if nearness:
            for i in range(3):
                moments[3, i] += nearness * _OFFSETS[bits[k], i]
                for j in range(3):
                    moments[i, j] += nearness * _OFFSETS[bits[k], i] * _OFFSETS[bits[k], j]
    for order in range(6):
        a, b, c = _AXES[order, 0], _AXES[order, 1], _AXES[order, 2]
        if moments[a, a] >= moments[b, b] >= moments[c, c]:
            break
    flip = moments[3, c] < 0
    return 8 * order + 4 * (flip != (moments[a, c] < 0)) + 2 * (flip != (moments[b, c] < 0)) + flip


@kernel
def _enter_cell(mlp: Mlp, table: BitTable, cells: Cells, room: _Room, key: int) -> int:
    """Fill the network's inputs and `room` for one cell. Returns its number of voxels."""
    window.read(table, _BALL_LINES, key, mlp.words, 0)
    count = 0
    for word in range(_BALL_WORDS):
        count = list_bits(mlp.words[word], 64 * word, mlp.active, count)
        mlp.words[word] = 0
    symmetry = _symmetry(mlp.active, count, room.moments)
    for k in range(count):
        bit = _TURNED[symmetry, mlp.active[k]]
        mlp.words[bit >> 6] |= 1 << (bit & 63)
    whole = cells.sides[2] // VOXEL
    style = 1 << whole | int(cells.guessed) << _GUESSED_BIT | 1 << _DENSITY_BIT + cells.density

    for turned in range(3):
        axis = _AXES[symmetry >> 3, turned]
        pitch = cells.sides[axis]
        edge = split(key)[axis] * pitch - cells.phase[axis] - VOXEL // 2
        first, end = max(-(-edge // VOXEL), 0), min(-(-(edge + pitch) // VOXEL), cells.extent[axis])
        room.counts[turned] = max(end - first, 0)
        style |= int(2 * pitch > (2 * whole + 1) * VOXEL) << _LONG_BIT + turned
        if pitch % VOXEL:
            style |= 1 << (_WIDE_BIT if end - first > whole else _UNEVEN_BIT) + turned
        for i in range(end - first):
            voxel, depth = first + i, (first + i) * VOXEL - edge
            if symmetry >> 2 - turned & 1:
                voxel = end - 1 - i
                depth = pitch - (voxel * VOXEL - edge)
            room.keys[turned, i] = voxel << (2 - axis) * BITS
            room.places[turned, i] = min(depth * SIDE // pitch, SIDE - 1) * (SIDE * SIDE, SIDE, 1)[turned]
    mlp.words[_BALL_WORDS] = style
    return room.counts[0] * room.counts[1] * room.counts[2]


@kernel
def _upsample(
    mlp: Mlp, table: BitTable, cells: Cells, room: _Room, selection: Selection, keys: Array, scores: Array
) -> int:
    count = shown = hidden = 0
    for cell in cells.keys:
        hidden, shown = window.follow(table, cells.keys, hidden, shown, cell)
        if not _enter_cell(mlp, table, cells, room, cell):
            continue
        bit_layer(mlp, mlp.active)
        dense_layers(mlp, 1, len(mlp.layers) - 1)
        first = best = count
        spare_key, spare_score = 0, -ONE * SIDE
        for i in range(room.counts[0]):
            for j in range(room.counts[1]):
                mass = 0
                for k in range(room.counts[2]):
                    place = room.places[0, i] + room.places[1, j] + room.places[2, k]
                    room.column[k] = probability(output_row(mlp, place))
                    mass += room.column[k]
                for rank in range(room.counts[2]):
                    top = 0
                    for k in range(1, room.counts[2]):
                        top = k if room.column[k] > room.column[top] else top
                    pooled = min(mass - rank * ONE, ONE)
                    score = room.column[top] + ((pooled - room.column[top]) * selection.pooling >> 3)
                    key = room.keys[0, i] + room.keys[1, j] + room.keys[2, top]
                    if score <= selection.threshold:
                        if score > spare_score:
                            spare_key, spare_score = key, score
                        break
                    if count == len(keys):
                        return -1
                    keys[count], scores[count] = key, score
                    best = count if score > scores[best] else best
                    count += 1
                    room.column[top] = -1
        # An occupied cell keeps its best voxel at any threshold.
        if count == first:
            if count == len(keys):
                return -1
            keys[count] = spare_key
            count += 1
        scores[best] = 2 * ONE
    return count


@kernel
def _trace_cells(mlp: Mlp, table: BitTable, cells: Cells, room: _Room, voxels: Array, trace: Trace) -> None:
    shown = hidden = 0
    for cell in cells.keys:
        hidden, shown = window.follow(table, cells.keys, hidden, shown, cell)
        size = _enter_cell(mlp, table, cells, room, cell) if wanted(trace, 1.0) else 0
        if not size:
            continue
        bit_layer(mlp, mlp.active)
        row, start = record(trace, mlp.values), int(draw(trace) * size)
        for sample in range(trace.targets.shape[1] // 2):
            # A prime stride visits the cell's voxels in a scattered order, without repeats.
            rest = (start + sample * 7919) % size
            key = place = 0
            for axis in range(3):
                rest, i = divmod(rest, room.counts[axis])
                key, place = key + room.keys[axis, i], place + room.places[axis, i]
            low, high = 0, len(voxels) - 1
            while low < high:
                middle = low + high >> 1
                low, high = (middle + 1, high) if voxels[middle] < key else (low, middle)
            trace.targets[row, 2 * sample], trace.targets[row, 2 * sample + 1] = place, voxels[low] == key
