"""Records what a network saw during a walk, so that it can be fitted to exactly that."""

from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import inline

_COUNT, _DRAWS = range(2)


class Trace(NamedTuple):
    """A random `share` of the samples: `inputs` int16 from `Mlp.values[start:]`, and `targets` float32."""

    start: int
    share: float
    state: Array
    inputs: Array
    targets: Array

    @classmethod
    def of(cls, span: range, targets: int, share: float, capacity: int) -> Self:
        inputs = np.empty((capacity, len(span)), np.int16)
        state = np.zeros(2, np.int64)
        return cls(span.start, float(share), state, inputs, np.zeros((capacity, targets), np.float32))

    @classmethod
    def off(cls) -> Self:
        return cls.of(range(0), 0, 0, 0)

    @property
    def samples(self) -> tuple[Array, Array]:
        return self.inputs[: self.state[_COUNT]], self.targets[: self.state[_COUNT]]


@inline
def draw(trace: Trace) -> float:
    """The next number in [0, 1) of a linear congruential sequence."""
    trace.state[_DRAWS] = trace.state[_DRAWS] * 6364136223846793005 + 1442695040888963407
    return (trace.state[_DRAWS] >> 33 & 0x7FFFFFFF) / 2.0**31


@inline
def wanted(trace: Trace, chance: float) -> bool:
    """True with probability `share * chance`, while there is room."""
    return trace.state[_COUNT] < len(trace.inputs) and draw(trace) < trace.share * chance


@inline
def record(trace: Trace, values: Array) -> int:
    """Keep a wanted sample's inputs. Returns its row in `targets`."""
    row = trace.state[_COUNT]
    for i in range(trace.inputs.shape[1]):
        trace.inputs[row, i] = values[np.uint64(trace.start + i)]
    trace.state[_COUNT] += 1
    return row
