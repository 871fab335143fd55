"""A coordinate network in integers, as sparse rows that are applied to 64 voxels at a time.

The L1 penalty leaves most weights at zero, in no pattern that a matrix product could use. So the vector
lanes are voxels, and each step adds one pair of weights that are not both zero. Units are stored in pairs,
(pairs, 64, 2), which is the form that a 16-bit multiply-add reads.
"""

from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.coordinate.layout import Architecture, Frame
from o3d_nir.entropy.weights import Weights
from o3d_nir.kernels import lanes
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.lanes import LANES

FRACTION, WEIGHT_FRACTION = 10, 12
"""Fractional bits of the int16 activations and of the int16 weights."""

UNIT = 1 << FRACTION
LOWEST, HIGHEST = -32768, 32767

_PAIR = 2 * LANES
_EPSILON = 10  # LayerNorm's 1e-5, in 1 / UNIT**2
_SCALE_FRACTION = 15
_TURN_BITS, _TABLE_BITS = 40, 13
_HALF_TURN, _RADIAN = 1 << _TURN_BITS - 1, 174992710548

# No entry is near a tie before rounding (a test checks), so every libm builds the same table.
EXACT_SINE = UNIT * np.sin(2 * np.pi * np.arange(5 << _TABLE_BITS - 2) / (1 << _TABLE_BITS))
_SINE = np.rint(EXACT_SINE).astype(np.int16)


class Rows(NamedTuple):
    """Every linear layer's rows in turn. Row r has the terms from `starts[r]` to `starts[r + 1]`.

    Term k multiplies the pair of units at offset `sources[k]` by `weights[2 k]` and `weights[2 k + 1]`.
    """

    starts: Array
    sources: Array
    weights: Array


class Program(NamedTuple):
    """`norms` is (1 + blocks, live units, 2) int16: each LayerNorm's gain and bias.

    `hidden` is (blocks,): the live units inside each block. `width` counts the pruned units too.
    """

    rows: Rows
    norms: Array
    hidden: Array
    width: int
    frequencies: int
    angle: int
    last: int
    outputs: int

    @classmethod
    def compile(cls, frame: Frame, architecture: Architecture, weights: Weights) -> Self:
        """Drop the units that cannot change any output, and the pairs of weights that are zero."""
        tensors = [tensor.clip(LOWEST, HIGHEST) for tensor in weights.fixed_point(WEIGHT_FRACTION)]
        stem, head = tensors[:4], tensors[-2:]
        blocks = [tensors[start : start + 6] for start in range(4, len(tensors) - 2, 6)]
        normed = [stem, *(block[2:] for block in blocks)]
        # A unit that nothing writes adds zero to a LayerNorm's sums, so it can go once nothing reads it.
        written = [weight.any(axis=1) | (bias != 0) for weight, bias, *_ in normed]
        read = [layer[0].any(axis=0) for layer in (*blocks, head)]
        live = np.any(written + read, axis=0)

        trunk_at = _pairs(architecture.inputs) + 1
        hidden_at = trunk_at + _pairs(int(live.sum()))
        layers = [_sparse(stem[0][live], stem[1][live], 1)]
        hidden = []
        for down, down_bias, up, up_bias, *_ in blocks:
            inner = up.any(axis=0)
            layers.append(_sparse(down[inner][:, live], down_bias[inner], trunk_at))
            layers.append(_sparse(up[live][:, inner], up_bias[live], hidden_at))
            hidden.append(2 * _pairs(int(inner.sum())))
        layers.append(_sparse(head[0][:, live], head[1], trunk_at))
        counts, sources, terms = map(np.concatenate, zip(*layers, strict=True))
        norms = [_even(np.stack(layer[2:], axis=1)[live], axis=0) for layer in normed]
        return cls(
            Rows(np.append(0, counts.cumsum()), sources, terms.astype(np.int16).ravel()),
            np.array(norms, np.int16),
            np.array(hidden, np.int64),
            architecture.width,
            architecture.frequencies,
            _HALF_TURN if architecture.pi else _RADIAN,
            frame.last,
            architecture.outputs,
        )

    def run(self, voxels: Array) -> Array:
        """(n, outputs) int16 logits in 1 / UNIT, for (n, 3) int64 voxels counted from the frame's origin."""
        units = max(self.norms.shape[1], self.hidden.max(initial=0), 2 * _pairs(self.outputs))
        values = lanes.aligned((1 + _pairs(3 + 6 * self.frequencies) + units) * _PAIR)
        values[:_PAIR:2] = UNIT
        room = _Room(values, lanes.aligned(units * LANES), np.zeros(LANES, np.int16), *_statistics())
        logits = np.empty((len(voxels), self.outputs), np.int16)
        _run(self, room, np.ascontiguousarray(voxels, np.int64), logits)
        return logits


class _Room(NamedTuple):
    """`values` holds pairs of units: (1, 0) for the biases, the encoding, the trunk, a block's inside.

    `sums` is (units, 64): the outputs of the latest linear layer.
    """

    values: Array
    sums: Array
    zeros: Array
    squares: Array
    mean: Array
    scale: Array


def _statistics() -> tuple[Array, Array, Array]:
    return np.zeros(LANES, np.int64), np.zeros(LANES, np.int32), np.zeros(LANES, np.int32)


def _pairs(units: int) -> int:
    return (int(units) + 1) // 2


def _even(matrix: Array, axis: int) -> Array:
    return np.pad(matrix, [(0, size % 2 * (index == axis)) for index, size in enumerate(matrix.shape)])


def _sparse(weight: Array, bias: Array, source: int) -> tuple[Array, Array, Array]:
    """Each row's number of terms, and each term's offset and weights. The inputs start at pair `source`."""
    matrix = _even(np.column_stack([bias, np.zeros_like(bias), _even(weight, axis=1)]), axis=0)
    pairs = matrix.reshape(len(matrix), matrix.shape[1] // 2, 2)
    used = pairs.any(axis=2)
    column = np.nonzero(used)[1]
    return used.sum(axis=1), np.where(column, source + column - 1, 0) * _PAIR, pairs[used]


@inline
def _slot(unit: int, lane: int) -> int:
    return np.uint64((1 + (unit >> 1)) * _PAIR + 2 * lane + (unit & 1))  # type: ignore[return-value]


@kernel
def _encode(program: Program, values: Array, voxels: Array) -> None:
    """Eq. 1. Angles are in 2**-40 turns."""
    last, shift = program.last, _TURN_BITS - _TABLE_BITS
    for lane in range(len(voxels)):
        for axis in range(3):
            centred = 2 * voxels[lane, axis] - last
            values[_slot(axis, lane)] = (centred * UNIT + last // 2) // last
            angle = centred * program.angle // last
            for k in range(program.frequencies):
                entry = (angle << k) + (1 << shift - 1) >> shift & (1 << _TABLE_BITS) - 1
                values[_slot(3 + 6 * k + axis, lane)] = _SINE[entry]
                values[_slot(6 + 6 * k + axis, lane)] = _SINE[entry + (1 << _TABLE_BITS - 2)]


@kernel
def _linear(rows: Rows, room: _Room, first: int, count: int) -> int:
    """Fill `room.sums` from `count` rows. Returns the next row."""
    half = lanes.widen(lanes.load(room.zeros, 0), WEIGHT_FRACTION)
    for row in range(first, first + count):
        total = half
        for k in range(rows.starts[row], rows.starts[row + 1]):
            total = lanes.add_pair(total, room.values, rows.sources[np.uint64(k)], rows.weights, 2 * k)
        lanes.store(room.sums, (row - first) * LANES, lanes.narrow(total, WEIGHT_FRACTION))
    return first + count


@kernel
def _rectify(sums: Array, target: Array, units: int) -> None:
    for pair in range(units // 2):
        source, out = sums[pair * _PAIR :], target[pair * _PAIR :]
        for lane in range(LANES):
            out[2 * lane], out[2 * lane + 1] = max(source[lane], 0), max(source[LANES + lane], 0)


@kernel
def _measure(room: _Room, units: int, width: int) -> None:
    """Each voxel's mean over the units, and the reciprocal of their deviation."""
    mean, squares = room.mean, room.squares
    for lane in range(LANES):
        mean[lane], squares[lane] = 0, 0
    for pair in range(units // 2):
        source = room.sums[pair * _PAIR :]
        for lane in range(LANES):
            first, second = source[lane], source[LANES + lane]
            mean[lane] += first + second
            squares[lane] += np.uint32(first * first + second * second)
    for lane in range(LANES):
        total = np.int64(mean[lane])
        # The radicand is below 2**52, where a correctly rounded root never crosses a whole number.
        root = np.int64(np.sqrt(np.float64(width * squares[lane] - total * total + _EPSILON * width * width)))
        mean[lane] = (total + width // 2) // width
        room.scale[lane] = (width << FRACTION + _SCALE_FRACTION) // root


@inline
def _normed(value: int, mean: int, scale: int, gain: int, bias: int) -> int:
    """The casts change no value; they let the loop around it run in 32-bit lanes."""
    standard = np.int32((value - mean) * scale + (1 << _SCALE_FRACTION - 1)) >> _SCALE_FRACTION
    total = np.int32(standard * gain + (bias << FRACTION) + (1 << WEIGHT_FRACTION - 1))
    return total >> WEIGHT_FRACTION  # type: ignore[return-value]


@inline
def _clamp(value: int, lowest: int) -> int:
    return min(max(np.int32(value), np.int32(lowest)), np.int32(HIGHEST))  # type: ignore[return-value]


@kernel
def _add_norm(room: _Room, norm: Array, trunk: Array, width: int, lowest: int) -> None:
    """trunk = max(trunk + LayerNorm(sums), lowest)."""
    _measure(room, len(norm), width)
    mean, scale = room.mean, room.scale
    for pair in range(len(norm) // 2):
        source, out = room.sums[pair * _PAIR :], trunk[pair * _PAIR :]
        gain, bias = norm[2 * pair, 0], norm[2 * pair, 1]
        next_gain, next_bias = norm[2 * pair + 1, 0], norm[2 * pair + 1, 1]
        for lane in range(LANES):
            first = _normed(source[lane], mean[lane], scale[lane], gain, bias)
            second = _normed(source[LANES + lane], mean[lane], scale[lane], next_gain, next_bias)
            out[2 * lane] = _clamp(out[2 * lane] + first, lowest)
            out[2 * lane + 1] = _clamp(out[2 * lane + 1] + second, lowest)


@kernel
def _run(program: Program, room: _Room, voxels: Array, logits: Array) -> None:
    rows, units = program.rows, program.norms.shape[1]
    trunk = room.values[(3 + 3 * program.frequencies) * _PAIR :]
    inside = trunk[units * LANES :]
    for start in range(0, len(voxels), LANES):
        tile = voxels[start : start + LANES]
        _encode(program, room.values, tile)
        trunk[: units * LANES] = 0
        row = _linear(rows, room, np.int64(0), units)  # type: ignore[arg-type]
        _add_norm(room, program.norms[0], trunk, program.width, np.int64(LOWEST))  # type: ignore[arg-type]
        for block in range(len(program.hidden)):
            row = _linear(rows, room, row, program.hidden[block])
            _rectify(room.sums, inside, program.hidden[block])
            row = _linear(rows, room, row, units)
            _add_norm(room, program.norms[block + 1], trunk, program.width, np.int64(0))  # type: ignore[arg-type]
        _linear(rows, room, row, program.outputs)
        for lane in range(len(tile)):
            for output in range(program.outputs):
                logits[start + lane, output] = room.sums[output * LANES + lane]
