"""What a network is fitted to, and for how long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from o3d_nir.codecs.base import Job
from o3d_nir.codecs.multiscale.network import Network
from o3d_nir.entropy.weights import Weights
from o3d_nir.errors import UsageError
from o3d_nir.kernels.trace import Trace

_LEAST_BYTES = 1500


@dataclass(frozen=True)
class Recipe:
    """`steps` batches at default effort. The correction is quantised in steps of 1 / `divisor`."""

    LABEL = "Recipe"
    steps: int
    batch: int
    learning_rate: float
    divisor: int

    def __post_init__(self) -> None:
        if self.steps < 0 or self.batch < 1 or not self.learning_rate > 0 or not 1 <= self.divisor <= 512:
            raise UsageError(
                "a fit needs steps from 0, a positive batch and learning_rate, and a divisor from 1 to 512"
            )


class Untrained(NamedTuple):
    """A network of the scan coder, by what it predicts, its hidden layers' widths, and any `prior`."""

    name: str
    hidden: tuple[int, ...]
    prior: Weights | None = None


@dataclass(frozen=True)
class FitTask[N: (Network, Untrained)]:
    """Traces of a network at work. A gain of 1 in its mean loss saves `worth` bits over the whole cloud."""

    network: N
    traces: Sequence[Trace]
    worth: float
    recipe: Recipe
    steps: int

    @classmethod
    def of(
        cls, network: N, traces: Sequence[Trace], recipe: Recipe, job: Job, value: float = 1.0
    ) -> FitTask[N]:
        """`value` is the bits that a unit of one sample's loss is worth. Few samples take few steps."""
        samples = sum(len(trace.samples[0]) for trace in traces)
        steps = job.budget.steps * min(recipe.steps, math.ceil(6 * samples / recipe.batch))
        worth = value * sum(len(trace.samples[0]) / trace.share for trace in traces) / job.streams
        return cls(network, traces, worth, recipe, steps)


def worth_fitting(tasks: Sequence[FitTask], coded_bytes: int) -> bool:
    """A correction cannot pay for itself on very little coded data."""
    return coded_bytes >= _LEAST_BYTES and all(task.steps for task in tasks)


def traces_for(inputs: range, targets: int, sizes: Sequence[int], wanted: int) -> list[Trace]:
    """A trace for each part, which has about `sizes` samples, for about `wanted` in all."""
    share = min(wanted / max(sum(sizes), 1), 1)
    return [Trace.of(inputs, targets, share, int(1.1 * share * size) + 1024) for size in sizes]
