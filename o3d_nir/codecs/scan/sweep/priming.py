"""Codes a sweep's ranges and intensities under the shipped prior, and corrects the prior where that pays."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Job
from o3d_nir.codecs.fit_tasks import FitTask, Recipe, Untrained, traces_for
from o3d_nir.codecs.scan.prediction import INPUTS, TARGETS
from o3d_nir.codecs.scan.series import FITTED, Expert, Setting
from o3d_nir.codecs.scan.sweep.sweep_model import Predicted, corrected
from o3d_nir.entropy.weights import Weights
from o3d_nir.machine import parallel_map

_INTENSITY = re.compile(r"intensity|reflect|signal|remission|^i$", re.IGNORECASE)
_RECIPE = Recipe(1000, 512, 1e-2, 64)
_SAMPLES, _LEAST_BYTES = 300_000, 8000


class Use(NamedTuple):
    values: Array
    setting: Setting


class Primed(NamedTuple):
    """The `correction` of one of the prior's experts, if any, and each series under the result."""

    correction: Weights | None
    coded: list[bytes]


def is_intensity(name: str) -> bool:
    return bool(_INTENSITY.search(name))


def prime(predicted: Predicted, expert: Expert, uses: Sequence[Use], job: Job) -> Primed:
    def code(own: Expert) -> list[bytes]:
        number = wire.uint(FITTED + predicted)
        return parallel_map(lambda use: number + use.setting.write(use.values, own.method, own.mlp), uses)

    plain = code(expert)
    if not job.rounds or sum(map(len, plain)) < _LEAST_BYTES:
        return Primed(None, plain)
    correction = _correction(predicted.name.lower(), expert, uses, job)
    better = code(corrected(expert, correction))
    pays = sum(map(len, better)) + len(correction.to_bytes()) < sum(map(len, plain))
    return Primed(correction, better) if pays else Primed(None, plain)


def _correction(name: str, expert: Expert, uses: Sequence[Use], job: Job) -> Weights:
    from o3d_nir.codecs.correction import learn

    traces = traces_for(range(INPUTS), TARGETS, [len(use.values) for use in uses], _SAMPLES)
    for use, trace in zip(uses, traces, strict=True):
        use.setting.write(use.values, replace(expert.method, contexts=0, depth=0), trace=trace)
    network = Untrained(name, tuple(expert.weights.hidden), expert.weights)
    return learn([FitTask.of(network, traces, _RECIPE, job)], job)[0]
