"""What the paper's two encoders share: their config keys, and the way from a cloud to a quantised network."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, get_args

import numpy as np
import torch

from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Job, Part
from o3d_nir.codecs.coordinate import layout
from o3d_nir.codecs.coordinate.layout import Architecture, Frame
from o3d_nir.codecs.coordinate.network import QuantisedNetwork
from o3d_nir.codecs.coordinate.networks import CoordinateNetwork, Decay, Optimisation
from o3d_nir.codecs.coordinate.program import WEIGHT_FRACTION
from o3d_nir.entropy.weights import Weights
from o3d_nir.errors import InputError, UsageError
from o3d_nir.fitting.loop import Runtime, Sampler, Schedule, find_device, fit

Graded = float | tuple[float, float]
"""One value for every quality, or the values at qualities 1 and 9, with equal ratios between."""

_RANGES = {
    "frequencies": (0, layout.MAX_FREQUENCIES),
    "finest_period": (0, math.inf),
    "width": (2, layout.MAX_WIDTH),
    "hidden": (1, layout.MAX_WIDTH),
    "blocks": (0, layout.MAX_BLOCKS),
    "sparsity": (0, 1e6),
    "sparsity_warmup": (0, 1),
    "steps": (1, 1e9),
    "batch_size": (1, 1 << 20),
    "learning_rate": (1e-9, 1),
    "final_learning_rate": (0, 1),
    "adam_beta2": (0, 0.999999),
    "weight_decay": (0, 1),
    "divisor": (1, 1 << WEIGHT_FRACTION),
    "settling": (0, 1),
}


@dataclass(frozen=True)
class FitPlan:
    """One fit: all that decides its result, beside the cloud and its batches."""

    frame: Frame
    architecture: Architecture
    recipe: Optimisation
    schedule: Schedule


def joined(parts: Sequence[Part]) -> tuple[Array, Frame]:
    """One network serves all chunks, so it sees their voxels together, in one frame."""
    return np.concatenate([part.voxels for part in parts]), Frame.around([part.box for part in parts])


@dataclass(frozen=True, kw_only=True)
class CoordinateEncoder:
    """The defaults are the paper's. docs/paper.md describes each key."""

    name: ClassVar[str]
    outputs: ClassVar[int]

    frequencies: int = 12
    finest_period: int = 0
    pi: bool = True
    width: Graded = 512
    hidden: Graded = 128
    blocks: int
    sparsity: Graded
    sparsity_warmup: float = 0
    steps: Graded
    batch_size: int = 4096
    learning_rate: float = 1e-3
    final_learning_rate: float = 1e-6
    decay: Decay = "quarters"
    adam_beta2: float = 0.999
    weight_decay: float = 0
    divisor: Graded
    settling: float = 0
    mixed_precision: bool = False
    cuda_graph: bool = True
    checkpoint_dir: str | None = None
    log_dir: str | None = None

    def __post_init__(self) -> None:
        for key, (least, most) in _RANGES.items():
            self._check_range(key, least, most)
        if self.decay not in get_args(Decay):
            raise UsageError(f"{self.name}: decay must be quarters or linear, not {self.decay!r}")

    def plan(self, frame: Frame, points: int, job: Job) -> FitPlan:
        """The keys, settled for the job's quality and effort, and a cloud of `points` voxels."""
        quality = job.quality
        if quality is None:
            raise UsageError(
                f"{self.name} cannot code exactly; give --quality from 1 to 9, or choose a multiscale model"
            )
        width, hidden, steps, divisor = (
            round(self._at(key, quality)) for key in ("width", "hidden", "steps", "divisor")
        )
        # With pi, frequency k has a period of 2**(N - k) voxels.
        frequencies = sum(self.finest_period << k <= 1 << frame.bits for k in range(self.frequencies))
        architecture = Architecture(frequencies, self.pi, width, hidden, self.blocks, self.outputs)
        if job.trained and (start := job.trained.weights.get(self.name)):
            architecture = self.architecture_of(start)
        if architecture.parameters > layout.MAX_PARAMETERS:
            raise UsageError(
                f"{self.name} would have {architecture.parameters} parameters, and a stream holds "
                f"{layout.MAX_PARAMETERS}; lower width, hidden or blocks"
            )
        recipe = Optimisation(
            penalty=self._at("sparsity", quality) / points,
            divisor=divisor,
            decay=self.decay,
            final_learning_rate=self.final_learning_rate,
            adam_beta2=self.adam_beta2,
            weight_decay=self.weight_decay,
            warmup=self.sparsity_warmup,
            settling=self.settling,
        )
        schedule = Schedule(math.ceil(steps * job.budget.coordinate_steps), self.learning_rate)
        return FitPlan(frame, architecture, recipe, schedule)

    def architecture_of(self, weights: Weights) -> Architecture:
        """A stem of four tensors, six for each block, and a head of two."""
        shapes = [level.shape for level in weights.levels]
        try:
            (width, inputs), blocks = shapes[0], len(shapes) // 6 - 1
            found = Architecture(
                inputs // 6, self.pi, width, shapes[4][0] if blocks else 1, blocks, self.outputs
            )
            if found.shapes == shapes:
                return found
        except ValueError, IndexError:
            pass
        raise InputError(f"the trained weights are not those of {self.name}")

    def _fit(
        self,
        plan: FitPlan,
        build: Callable[[Architecture, Optimisation], CoordinateNetwork],
        sample: Sampler,
        fingerprint: str,
        job: Job,
    ) -> QuantisedNetwork:
        """Fit and quantise."""
        device = find_device(job.device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(job.seed)
            module = build(plan.architecture, plan.recipe).to(device)
        if job.trained and self.name in job.trained.weights:
            module.load_weights(job.trained.weights[self.name])
            fingerprint += job.trained.digest[:8]
        if job.trained and job.trained.on_fit:
            job.trained.on_fit(self.name, module)
        run = f"{self.name}-{device.type}-{fingerprint}"
        runtime = Runtime(
            checkpoint=_inside(self.checkpoint_dir, f"{run}.safetensors"),
            log_dir=_inside(self.log_dir, run),
            mixed_precision=self.mixed_precision,
            cuda_graph=self.cuda_graph,
        )
        fit(module, sample, plan.schedule, job.seed, f"fitting {self.name}", job.progress, runtime)
        tensors = [parameter.detach().cpu().numpy() for parameter in module.parameters()]
        if not all(np.isfinite(tensor).all() for tensor in tensors):
            raise UsageError(f"the fit of {self.name} diverged; lower learning_rate")
        return QuantisedNetwork(plan.frame, plan.architecture, Weights.quantise(tensors, plan.recipe.divisor))

    def _fingerprint(self, plan: FitPlan, seed: int, rows: Array, *own_keys: float) -> str:
        """Names the fit to these `rows`, in any order. A later release must find its checkpoint by it."""
        shape, recipe, schedule = plan.architecture, plan.recipe, plan.schedule
        whole = [*plan.frame.origin, plan.frame.bits, seed, schedule.steps, self.batch_size]
        whole += [shape.frequencies, shape.pi, shape.width, shape.hidden, shape.blocks]
        whole += [recipe.divisor, self.mixed_precision]
        real = [schedule.learning_rate, recipe.final_learning_rate, recipe.adam_beta2, recipe.weight_decay]
        real += [recipe.penalty, recipe.warmup, recipe.settling, *own_keys]
        # The last digits of a graded value depend on the machine's pow().
        words = [recipe.decay, *(f"{value:d}" for value in whole), *(f"{value:.8e}" for value in real)]
        table = rows[np.lexsort(rows.T)].astype("<i8")
        return hashlib.sha256(" ".join(words).encode() + table.tobytes()).hexdigest()[:16]

    def _at(self, key: str, quality: float) -> float:
        value = getattr(self, key)
        if not isinstance(value, Sequence):
            return value
        least, most = _RANGES[key]
        return min(max(value[0] * (value[1] / value[0]) ** ((quality - 1) / 8), least), most)

    def _check_range(self, key: str, least: float, most: float) -> None:
        value = getattr(self, key)
        graded = isinstance(value, Sequence)
        if not all(least <= each <= most for each in (value if graded else [value])):
            raise UsageError(f"{self.name}: {key} must be from {least:g} to {most:g}, not {value!r}")
        if graded and (len(value) != 2 or 0 in value):
            raise UsageError(f"{self.name}: {key} takes one number, or two above 0 for qualities 1 and 9")


def _inside(folder: str | None, name: str) -> Path | None:
    return Path(folder, name).expanduser() if folder else None
