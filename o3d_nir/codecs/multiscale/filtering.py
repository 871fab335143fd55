"""A filter on lossy colour, run each time that the splits complete an octree level.

A split sees only half its surroundings in full. The filter sees them all, and moves each node towards the
colour that they imply. Later stages predict from the result.
"""

from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.network import Role
from o3d_nir.codecs.multiscale.splitting import LIMIT, Pass
from o3d_nir.entropy.arithmetic import Coder, code_plain, is_writing
from o3d_nir.kernels import neighbours
from o3d_nir.kernels.jit import kernel
from o3d_nir.kernels.keys import split
from o3d_nir.kernels.mlp import FRACTION, UNIT, Mlp, dense_layers
from o3d_nir.kernels.neighbours import OWN_INPUTS, WEIGHT, Sweep
from o3d_nir.kernels.trace import Trace, record, wanted

STENCIL = neighbours.stencil(lambda x, y, z: x * x + y * y + z * z <= 4)
SLOTS = int(STENCIL[:, 1].sum())

ROLE = Role("color_filter", neighbours.INPUTS, neighbours.OUTPUTS, binary=False)
TARGETS = 3 + 3 * SLOTS
"""A traced node's targets, in steps: its error, then its neighbours' differences."""

_PARITY_INPUTS = OWN_INPUTS + 18
_GAIN_BITS = 4


@kernel
def propose(mlp: Mlp, sweep: Sweep, this: Pass, changes: Array, trace: Trace) -> None:
    """Fill the (n, 3) int32 `changes`. The network's first three outputs are shifts, in 1 / 4 of a step."""
    nodes, values = this.nodes, mlp.values
    for i in range(len(nodes)):
        weight = nodes[i, WEIGHT] + 0  # the sum is 64 bits wide, like the steps
        luma, chroma = neighbours.scaled_steps(this.luma_step, this.chroma_step, 1, weight)
        count = neighbours.gather(sweep, this.keys, nodes, i, (luma, chroma, weight), values)
        neighbours.describe(values, nodes, i, this.stage, this.luma_step)
        for axis, coordinate in enumerate(split(this.keys[i])):
            values[_PARITY_INPUTS + axis] = (coordinate & 1) * UNIT
        out = dense_layers(mlp, 0, len(mlp.layers))
        blended = neighbours.blend(sweep, count, values, out)
        row = record(trace, values) if wanted(trace, 1.0) else -1
        if row >= 0:
            neighbours.trace_differences(sweep, count, luma, chroma, trace.targets, row)
        for channel in range(3):
            step = chroma if channel else luma
            change = blended[channel] + (values[out + channel] * step >> 2) + UNIT // 2 >> FRACTION
            changes[i, channel] = min(max(change, -LIMIT), LIMIT)
            if row >= 0:
                trace.targets[row, channel] = (this.truth[i, channel] - nodes[i, channel]) / step


@kernel
def apply(coder: Coder, this: Pass, changes: Array) -> None:
    """Add the changes, times a coded gain in eighths for each channel. So the filter never does harm."""
    nodes = this.nodes
    for channel in range(3):
        agreement, energy = 0.0, 1.0
        for i in range(len(nodes) if is_writing(coder) else 0):
            weighted = float(nodes[i, WEIGHT]) * changes[i, channel]
            agreement += weighted * (this.truth[i, channel] - nodes[i, channel])
            energy += weighted * changes[i, channel]
        gain = code_plain(
            coder, _GAIN_BITS, min(max(round(8 * agreement / energy), 0), (1 << _GAIN_BITS) - 1)
        )
        for i in range(len(nodes)):
            nodes[i, channel] = min(
                max(nodes[i, channel] + (changes[i, channel] * gain + 4 >> 3), -LIMIT), LIMIT
            )
