"""One stage of colour: each node with two children codes their difference.

This is a weighted Haar transform (RAHT), run top down in a closed loop. A network reads the colours around
the pair, already split behind the sweep and not yet ahead of it. It gives the weights that blend them into a
prediction, and the distribution of the quantised residual. With a step of 1 the coding is exact.
"""

from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.network import Role
from o3d_nir.entropy.arithmetic import Coder, is_writing
from o3d_nir.entropy.logistic import Mixture, code_integer, cost, mixture
from o3d_nir.kernels import neighbours
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.mlp import FRACTION, UNIT, Mlp, dense_layers
from o3d_nir.kernels.neighbours import CHROMA_ACTIVITY, LUMA_ACTIVITY, WEIGHT, Sweep, compand
from o3d_nir.kernels.trace import Trace, record, wanted

STENCIL = neighbours.stencil(lambda a, b, c: a * a + b * b + (c - 0.5) ** 2 <= 6.25 and a * a + b * b < 5)
SLOTS = int(STENCIL[:, 1].sum())

LOSSY_ROLE = Role("color", neighbours.INPUTS, neighbours.OUTPUTS, binary=False)
EXACT_ROLE = Role("exact_color", neighbours.INPUTS, neighbours.OUTPUTS, binary=False)

SHIFT, FIRST_SCALE, SECOND_SCALE, SHARE, CARRY, WIDEN = range(0, 18, 3)
"""Where the network's outputs start, three of each.

The first four are by channel. CARRY moves, and WIDEN widens, a channel's distribution by the residual of an
earlier one: luma to the first chroma, luma to the second, and the first chroma to the second.
"""

TARGETS = 6 + 3 * SLOTS
"""A traced pair's targets: its true difference in steps, its coded residuals, its neighbours' differences."""

LIMIT = 12_000
"""No node's value is larger, so that a difference fits 16 bits."""


class Pass(NamedTuple):
    """One stage, numbered from the voxels up.

    `keys` ends in a sentinel. `nodes` is (n, FEATURES) int32. `truth` is the encoder's (n, 3) int16 means.
    A step of 0 means exact. The encoder pays `price` squared steps of error to save a bit.
    """

    stage: int
    keys: Array
    nodes: Array
    truth: Array
    luma_step: int
    chroma_step: int
    price: float


@kernel
def inherit(parents: Array, weights: Array, above: Array, nodes: Array) -> None:
    """Start each node as a copy of its parent."""
    for i in range(len(parents)):
        for feature in range(WEIGHT):
            nodes[i, feature] = above[np.uint64(parents[i]), feature]
        nodes[i, WEIGHT] = weights[i]


@inline
def _choose(model: Mixture, residual: float, price: float) -> int:
    """The integer near `residual` with the least error plus `price` times bits."""
    best = nearest = round(residual)
    if nearest and price:
        least = (residual - best) ** 2 + price * cost(model, best)
        other = nearest - 1 if nearest > 0 else nearest + 1
        if (residual - other) ** 2 + price * cost(model, other) < least:
            best = other
    return best


@kernel
def code_splits(coder: Coder, mlp: Mlp, sweep: Sweep, this: Pass, trace: Trace) -> None:
    keys, nodes, values = this.keys, this.nodes, mlp.values
    for i in range(len(nodes) - 1):
        if keys[i] >> 1 != keys[i + 1] >> 1:
            continue
        first, second = nodes[i, WEIGHT], nodes[i + 1, WEIGHT]
        # These steps are equal for all pairs once the transform is made orthonormal.
        luma, chroma = neighbours.scaled_steps(
            this.luma_step, this.chroma_step, first + second, first * second
        )
        count = neighbours.gather(sweep, keys, nodes, i, (luma, chroma, first + second), values)
        neighbours.describe(values, nodes, i, this.stage, this.luma_step)
        out = dense_layers(mlp, 0, len(mlp.layers))
        blended = neighbours.blend(sweep, count, values, out)
        row = record(trace, values) if wanted(trace, 1.0) else -1
        if row >= 0:
            neighbours.trace_differences(sweep, count, luma, chroma, trace.targets, row)

        luma_miss = chroma_miss = last_miss = 0  # residuals, in 1 / UNIT of a step
        for channel in range(3):
            step = chroma if channel else luma
            shift, widen = values[out + SHIFT + channel], 0
            for link in range(channel):
                miss, at = chroma_miss if link else luma_miss, out + channel - 1 + link
                shift += values[at + CARRY] * miss >> FRACTION
                widen += values[at + WIDEN] * compand(abs(miss) >> 5) >> FRACTION
            predicted = min(max(blended[channel] + shift * step, -LIMIT * UNIT), LIMIT * UNIT)
            base = predicted + UNIT // 2 >> FRACTION
            centre = 0 if this.luma_step else predicted - base * UNIT
            at = out + channel
            model = mixture(
                centre,
                values[at + FIRST_SCALE] + widen,
                values[at + SECOND_SCALE] + widen,
                values[at + SHARE],
            )
            actual = this.truth[i + 1, channel] - this.truth[i, channel] if is_writing(coder) else base
            symbol = code_integer(coder, model, _choose(model, (actual - base) / step, this.price))
            if row >= 0:
                trace.targets[row, channel], trace.targets[row, 3 + channel] = actual / step, symbol

            difference = base + symbol * step
            value = nodes[i, channel] - neighbours.lifted(difference, first, second)
            nodes[i, channel] = min(max(value, -LIMIT), LIMIT)
            nodes[i + 1, channel] = min(max(value + difference, -LIMIT), LIMIT)
            last_miss = symbol * UNIT - centre
            if channel == 0:
                luma_miss = last_miss
            elif channel == 1:
                chroma_miss = last_miss

        for feature, size in (
            (LUMA_ACTIVITY, abs(luma_miss)),
            (CHROMA_ACTIVITY, abs(chroma_miss) + abs(last_miss)),
        ):
            nodes[i, feature] = nodes[i + 1, feature] = nodes[i, feature] * 3 + compand(size >> 4) * 5 >> 3
