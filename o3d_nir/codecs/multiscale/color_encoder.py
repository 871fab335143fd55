"""The encoder of the multiscale colour model."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Coded, Job, Part
from o3d_nir.codecs.fit_tasks import FitTask, Recipe, traces_for, worth_fitting
from o3d_nir.codecs.multiscale import filtering, splitting
from o3d_nir.codecs.multiscale.color import MAX_STEP, MODEL, ColorParameters, ColorTargets, Steps
from o3d_nir.codecs.multiscale.colorspace import LEVEL, from_rgb
from o3d_nir.codecs.multiscale.network import Network
from o3d_nir.codecs.multiscale.seams import color_seams
from o3d_nir.errors import UsageError
from o3d_nir.machine import parallel_map
from o3d_nir.progress import silent

_STEP_AT_QUALITY_5 = 34.0
_QUALITIES_AN_OCTAVE = 1.9
_SAMPLES, _TRIAL_VOXELS = 400_000, 20_000


class _Attempt(NamedTuple):
    """`cost` is in bits, with any error priced in."""

    model: ColorParameters
    coded: Coded
    cost: float


@dataclass(frozen=True)
class MultiscaleColorEncoder:
    """`chroma_step` is relative to luma's; None suits it to the cloud.

    `bit_price` is a bit's worth in squared steps of error.
    """

    LABEL = "MultiscaleColorEncoder"
    codes_exactly: ClassVar = True

    chroma_step: float | None = None
    bit_price: float = 0.1
    splitting: Recipe = Recipe(1300, 768, 4e-3, 32)  # noqa: RUF009
    filtering: Recipe = Recipe(1300, 768, 4e-3, 32)  # noqa: RUF009

    def __post_init__(self) -> None:
        if self.chroma_step is not None and not 0.1 <= self.chroma_step <= 10:
            raise UsageError(f"chroma_step must be from 0.1 to 10, not {self.chroma_step}")
        if not 0.01 <= self.bit_price <= 1:
            raise UsageError(f"bit_price must be from 0.01 to 1, not {self.bit_price}")

    def encode(self, parts: Sequence[Part], colors: Sequence[Array], job: Job) -> Coded:
        sources = self.sources(parts, colors, job)
        model = self.start(sources, job)
        if job.trained and not job.parameters:
            model = self._with_trained(model, parts, colors, job)
        best = None
        for _ in range(job.rounds_on(parts)):
            attempt, tasks = self.study(model, sources, job)
            best = min(best or attempt, attempt, key=lambda one: one.cost)
            if not worth_fitting(tasks, sum(map(len, attempt.coded.payloads))):
                return best.coded
            from o3d_nir.codecs.correction import correct

            model = ColorParameters(model.steps, *correct(tasks, job))
        attempt = self._code(model, sources, job)
        return min(best or attempt, attempt, key=lambda one: one.cost).coded

    def code(
        self,
        parts: Sequence[Part],
        colors: Sequence[Array],
        model: ColorParameters,
        job: Job,
        around: Array | None,
    ) -> Coded:
        """With these very networks and steps. `around` is the (n, 3) voxels of the next tiles."""
        payloads, decoded = zip(
            *parallel_map(model.encode, self.sources(parts, colors, job, around)), strict=True
        )
        return Coded.of(MODEL, model, payloads, decoded)

    def start(self, sources: list[ColorTargets], job: Job) -> ColorParameters:
        """The model for the job's quality, before any fit."""
        if job.quality is None:
            model = ColorParameters(Steps(), Network.shipped(splitting.EXACT_ROLE))
        else:
            luma = LEVEL * _STEP_AT_QUALITY_5 * 2 ** ((5 - job.quality) / _QUALITIES_AN_OCTAVE)
            steps = Steps(
                round(luma), min(round(luma * (self.chroma_step or _chroma_step(sources))), MAX_STEP)
            )
            model = ColorParameters(
                steps, Network.shipped(splitting.LOSSY_ROLE), Network.shipped(filtering.ROLE)
            )
        return replace(job.parameters, steps=model.steps) if job.parameters else model

    def sources(
        self, parts: Sequence[Part], colors: Sequence[Array], job: Job, around: Array | None = None
    ) -> list[ColorTargets]:
        def source(part: Part, rgb: Array) -> ColorTargets:
            if job.quality is None:
                return ColorTargets.of(part.voxels, part.box, rgb, exact=True)
            seams = color_seams(part, parts, around)
            return replace(ColorTargets.of(part.voxels, part.box, rgb, False, seams), price=self.bit_price)

        return parallel_map(source, parts, colors)

    def study(
        self, model: ColorParameters, sources: list[ColorTargets], job: Job
    ) -> tuple[_Attempt, list[FitTask]]:
        """Code the cloud, and keep what each network met."""
        sizes = [len(source.means[0]) for source in sources]
        wanted = _SAMPLES * job.budget.samples
        splits = traces_for(model.splitter.mlp.span(1), splitting.TARGETS, sizes, wanted)
        traced = [replace(source, splits=trace) for source, trace in zip(sources, splits, strict=True)]
        if not model.filter:
            return self._code(model, traced, job), [FitTask.of(model.splitter, splits, self.splitting, job)]
        nodes = [sum(len(means) for means in source.means[::3]) for source in sources]
        filters = traces_for(model.filter.mlp.span(1), filtering.TARGETS, nodes, wanted)
        traced = [replace(source, filters=trace) for source, trace in zip(traced, filters, strict=True)]
        return self._code(model, traced, job), [
            FitTask.of(model.splitter, splits, self.splitting, job),
            FitTask.of(model.filter, filters, self.filtering, job),
        ]

    def _with_trained(
        self, model: ColorParameters, parts: Sequence[Part], colors: Sequence[Array], job: Job
    ) -> ColorParameters:
        """With each of the user's networks that pays, as judged on a slab from the first part's middle."""
        rows = slice(start := max(len(colors[0]) - _TRIAL_VOXELS, 0) // 2, start + _TRIAL_VOXELS)
        slab = self.sources([Part(parts[0].box, parts[0].voxels[rows])], [colors[0][rows]], job)
        slabs = sum(map(len, colors)) / len(colors[0][rows])

        def cost(tried: ColorParameters) -> float:
            attempt = self._code(tried, slab, replace(job, progress=silent))
            return slabs * attempt.cost - (slabs - 1) * 8 * len(attempt.coded.shared)

        for place in ("splitter", "filter"):
            if (network := getattr(model, place)) and (own := network.trained(job.trained)):
                tried = replace(model, **{place: own})
                model = (
                    tried
                    if own.key in job.binding or operator.lt(*parallel_map(cost, (tried, model)))
                    else model
                )
        return model

    def _code(self, model: ColorParameters, sources: list[ColorTargets], job: Job) -> _Attempt:
        job.progress("coding colour", 0, 1)
        payloads, decoded = map(list, zip(*parallel_map(model.encode, sources), strict=True))
        job.progress("coding colour", 1, 1)
        coded = Coded.of(MODEL, model, payloads, decoded)
        cost = 8.0 * coded.size
        for source, rgb in (
            zip(sources, decoded, strict=True) if model.steps.luma and (job.rounds or job.trained) else ()
        ):
            values = np.empty(rgb.shape, np.int16)
            from_rgb(rgb, False, values)
            error = (values - source.means[0]) / np.repeat(model.steps, (1, 2))
            cost += np.square(error).sum() / self.bit_price
        return _Attempt(model, coded, cost)


def _chroma_step(sources: list[ColorTargets]) -> float:
    """Finer where chroma has little detail beside luma's: it then costs few bytes to keep."""
    energy = np.ones(3)
    for source in sources:
        for stage, means, above in zip(source.stages[:9], source.means, source.means[1:], strict=False):
            detail = (means - above.take(stage.parents, axis=0)).astype(np.float64)
            energy += np.einsum("i,ij,ij->j", stage.weights, detail, detail)
    return min(0.65 + 1.1 * float(np.sqrt(energy[1:].mean() / energy[0])), 1.15)
