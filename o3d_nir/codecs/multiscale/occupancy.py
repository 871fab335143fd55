"""Exact geometry: an octree whose every decision a network predicts.

Level by level, the children of the occupied parents are visited in raster order. The network sees

    the children decoded so far, in half a ball    (CAUSAL)
    the parents around and ahead                   (PARENTS, with weights for each of the 8 children)
    which child this is, and how dense the level is

A `Learner` adapts it while it codes. That also keeps a logit for each plane of x, y and z: a cloud resampled
from another grid fills some planes and skips others, which no window can see.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.network import Role
from o3d_nir.entropy.arithmetic import ONE, Coder, code_bit, code_plain, is_spent
from o3d_nir.entropy.logistic import probability
from o3d_nir.kernels import window
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.keys import BITS, X, Y, parents_of, split
from o3d_nir.kernels.lanes import lowest_bit
from o3d_nir.kernels.learner import PRECISION, Learner, Rates, learn, terms
from o3d_nir.kernels.mlp import FRACTION, Mlp, bit_layer, dense_layers
from o3d_nir.kernels.trace import Trace, record, wanted
from o3d_nir.kernels.window import BitTable, Window

CAUSAL = Window.where(lambda x, y, z: x * x + y * y + z * z <= 20 and (x, y, z) < (0, 0, 0))
PARENTS = Window.where(lambda x, y, z: x * x + y * y + z * z <= 10 and x >= -1)

_CAUSAL_LINES, _PARENT_LINES, _PARENT_WORDS = CAUSAL.lines, PARENTS.lines, PARENTS.words
_STYLE_WORD = CAUSAL.words
_FIRST_PARENT_WORD = _STYLE_WORD + 1
_DENSITIES, _PITCHES = 25, 5
_CHILD_BIT, _CHILDLESS_BIT, _DENSITY_BIT = 0, 8, 16
_PITCH_BIT = _DENSITY_BIT + 32
_NEAREST = np.array(
    [
        CAUSAL.offsets.tolist().index(list(offset))
        for offset in sorted(product((-1, 0, 1), repeat=3), key=lambda offset: -np.abs(offset).sum())
        if offset < (0, 0, 0)
    ]
)
_PLANES, _PATTERNS = 4096, 16 << len(_NEAREST)

ROLE = Role("occupancy", 64 * (_FIRST_PARENT_WORD + 8 * _PARENT_WORDS), 1, binary=True)
TARGETS = 3
"""A traced sample's targets: the occupancy, 1 / the chance of tracing it, and the learner's other terms."""


class _Predictor(NamedTuple):
    mlp: Mlp
    learner: Learner
    trace: Trace


class _Level(NamedTuple):
    """`known` is the encoder's children; `found` takes the coded ones. `style` is the level's input bits."""

    parents: Array
    known: Array
    found: Array
    style: int
    contexts: Array
    has_child: Array


class Octree(NamedTuple):
    """`levels` halvings below one root, holding at most `limit` cells of side about 2**`scale` voxels."""

    levels: int
    limit: int
    scale: int


def code_octree(coder: Coder, mlp: Mlp, rates: Rates, tree: Octree, keys: Array, trace: Trace) -> Array:
    """Write the sorted `keys`, or read them if the coder reads and `keys` is empty. Returns them."""
    pyramid = [keys]
    for _ in range(tree.levels - 1):
        pyramid.append(parents_of(pyramid[-1]))
    predictor = _Predictor(mlp.fork(), Learner.start(mlp, rates, 3 * _PLANES + _PATTERNS, 4), trace)
    table = BitTable.empty()
    parents = np.zeros(1, np.int64)
    for depth in reversed(range(tree.levels)):
        known = pyramid[depth]
        density = _code_density(coder, round(8 * np.log2(max(len(known) / len(parents), 1))))
        style = 1 << _DENSITY_BIT + density | 1 << _PITCH_BIT + min(tree.scale + depth, _PITCHES - 1)
        found = np.empty(min(8 * len(parents), tree.limit), np.int64)
        contexts = np.empty(len(parents) * _PARENT_WORDS, np.int64)
        _read_parents(table, parents, contexts)
        predictor.learner.entries[: 3 * _PLANES] = 0
        level = _Level(parents, known, found, style, contexts, np.zeros(len(parents), np.int8))
        count = _code_level(coder, predictor, table, level)
        wire.require(not is_spent(coder), "its octree ends too early")
        wire.require(count >= 0, "it holds more voxels than it declares")
        parents = found[:count]
    return parents


@kernel
def _code_density(coder: Coder, density: int) -> int:
    return min(code_plain(coder, 5, density), _DENSITIES - 1)


@kernel
def _read_parents(table: BitTable, parents: Array, contexts: Array) -> None:
    shown = hidden = 0
    for i in range(len(parents)):
        hidden, shown = window.follow(table, parents, hidden, shown, parents[i])
        window.read(table, _PARENT_LINES, parents[i], contexts, i * _PARENT_WORDS)
    window.put_below(table, parents, hidden, shown, X, 0)


@inline
def _run_end(keys: Array, start: int, end: int, shift: int) -> int:
    """The end of the run of keys that share `keys[start] >> shift`."""
    stop = start + 1
    while stop < end and keys[stop] >> shift == keys[start] >> shift:
        stop += 1
    return stop


@kernel
def _code_level(coder: Coder, predictor: _Predictor, table: BitTable, level: _Level) -> int:
    """Returns the number of children, or -1 if they do not fit `level.found`. Stops if the coder is spent."""
    parents, found = level.parents, level.found
    count = hidden = plane = 0
    while plane < len(parents) and not is_spent(coder):
        plane_end = _run_end(parents, plane, len(parents), 2 * BITS)
        for dx in range(2):
            x = 2 * (parents[plane] >> 2 * BITS) + dx
            hidden = window.put_below(table, found, hidden, count, x - window.REACH, 0)
            line = plane
            while line < plane_end:
                line_end = _run_end(parents, line, plane_end, BITS)
                for dy in range(2):
                    for slot in range(2 * line, 2 * line_end):
                        parent, child = slot >> 1, 4 * dx + 2 * dy + (slot & 1)
                        key = 2 * parents[parent] + dx * X + dy * Y + (slot & 1)
                        bit = count < len(level.known) and level.known[count] == key
                        implied = child == 7 and not level.has_child[parent]
                        if not implied:
                            _read_context(predictor.mlp.words, table, level, parent, child, key)
                        if implied or _code_decision(coder, predictor, key, bit):
                            if count == len(found):
                                return -1
                            found[count] = key
                            count += 1
                            level.has_child[parent] = 1
                            window.put(table, key, 1)
                line = line_end
        plane = plane_end
    window.put_below(table, found, hidden, count, X, 0)
    return count


@inline
def _read_context(words: Array, table: BitTable, level: _Level, parent: int, child: int, key: int) -> None:
    window.read(table, _CAUSAL_LINES, key, words, 0)
    childless = 0 if level.has_child[parent] else 1
    words[_STYLE_WORD] = level.style | 1 << _CHILD_BIT + child | childless << _CHILDLESS_BIT + child
    words[_FIRST_PARENT_WORD : _FIRST_PARENT_WORD + 8 * _PARENT_WORDS] = 0
    for i in range(_PARENT_WORDS):
        words[_FIRST_PARENT_WORD + child * _PARENT_WORDS + i] = level.contexts[parent * _PARENT_WORDS + i]


@inline
def _pick_entries(picked: Array, words: Array, key: int) -> int:
    """Pick the child's three planes and the pattern of its 13 nearest. Returns the class of its 3 nearest."""
    for axis, coordinate in enumerate(split(key)):
        picked[axis] = axis * _PLANES + (coordinate & _PLANES - 1)
    pattern = words[_STYLE_WORD] & 255
    pattern = 2 * lowest_bit(pattern) + (words[_STYLE_WORD] >> _CHILDLESS_BIT & pattern != 0)
    for bit in _NEAREST:
        pattern = 2 * pattern + (words[bit >> 6] >> (bit & 63) & 1)
    picked[3] = 3 * _PLANES + pattern
    return pattern & 7


@inline
def _code_decision(coder: Coder, predictor: _Predictor, key: int, known: bool) -> int:
    mlp, learner, trace = predictor
    count = bit_layer(mlp, learner.active)
    start = dense_layers(mlp, 1, len(mlp.layers) - 1)
    kind = _pick_entries(learner.picked, mlp.words, key)
    layer, others = terms(learner, mlp.values, start, count, kind)
    chance = probability(layer + others >> PRECISION)
    bit = code_bit(coder, chance, known)
    error = bit * ONE - chance
    learn(learner, mlp.values, start, count, kind, error)
    # Most decisions are foregone, and teach little.
    interest = min(0.03 + 12 * abs(error) / ONE, 1.0)
    if wanted(trace, interest):
        row = record(trace, mlp.values)
        for i, target in enumerate((float(bit), 1 / interest, others / (1 << FRACTION + PRECISION))):
            trace.targets[row, i] = target
    return bit
