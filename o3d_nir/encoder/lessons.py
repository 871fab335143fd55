"""What a network is fitted to, and for how long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from o3d_nir import extras
from o3d_nir.bitstream.multiscale.network import Network
from o3d_nir.encoder.interface import Job, Part
from o3d_nir.errors import UsageError
from o3d_nir.kernels.trace import Trace

_LEAST_BYTES = 1500
_LEAST_VOXELS = 4096
_MAX_EFFORT_FACTOR = 16


@dataclass(frozen=True)
class Recipe:
    """`steps` batches at default effort. The correction is quantised in steps of 1 / `divisor`."""

    steps: int
    batch: int
    learning_rate: float
    divisor: int

    def __post_init__(self) -> None:
        if self.steps < 0 or self.batch < 1 or not self.learning_rate > 0 or not 1 <= self.divisor <= 512:
            raise UsageError(
                "a fit needs steps from 0, a positive batch and learning_rate, and a divisor from 1 to 512"
            )


class Blank(NamedTuple):
    """A network of the scan coder, which has no prior: what it predicts, and its hidden layers' widths."""

    name: str
    hidden: tuple[int, ...]


@dataclass(frozen=True)
class Lesson[N: (Network, Blank)]:
    """Traces of a network at work. A gain of 1 in its mean loss saves `worth` bits over the whole cloud."""

    network: N
    traces: Sequence[Trace]
    worth: float
    recipe: Recipe
    steps: int

    @classmethod
    def of(
        cls, network: N, traces: Sequence[Trace], recipe: Recipe, job: Job, value: float = 1.0
    ) -> Lesson[N]:
        """`value` is the bits that a unit of one sample's loss is worth. Few samples take few steps."""
        samples = sum(len(trace.samples[0]) for trace in traces)
        factor = _MAX_EFFORT_FACTOR // rounds(job) if job.effort == "max" else 1
        steps = factor * min(recipe.steps, math.ceil(6 * samples / recipe.batch))
        worth = value * sum(len(trace.samples[0]) / trace.share for trace in traces)
        return cls(network, traces, worth, recipe, steps)


def worth_fitting(lessons: Sequence[Lesson], coded_bytes: int) -> bool:
    """A correction cannot pay for itself on very little coded data."""
    return coded_bytes >= _LEAST_BYTES and all(lesson.steps for lesson in lessons)


def rounds(job: Job) -> int:
    """How often to trace and then fit. A second round sees what the first one's correction changed."""
    if job.fitted is not None or not extras.is_installed("torch"):
        return 0
    return {"fast": 0, "default": 1, "max": 2}[job.effort]


def rounds_on(parts: Sequence[Part], job: Job) -> int:
    """On a few thousand voxels a correction gains under 1%, and loading torch takes most of the time."""
    few = sum(len(part.voxels) for part in parts) < _LEAST_VOXELS
    return 0 if few and job.effort == "default" else rounds(job)


def traces_for(inputs: range, targets: int, sizes: Sequence[int], wanted: int) -> list[Trace]:
    """A trace for each part, which has about `sizes` samples, for about `wanted` in all."""
    share = min(wanted / max(sum(sizes), 1), 1)
    return [Trace.of(inputs, targets, share, int(1.1 * share * size) + 1024) for size in sizes]
