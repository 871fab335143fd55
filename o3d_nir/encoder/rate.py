"""--bpp: the best quality whose stream fits a number of bytes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from o3d_nir.encoder.interface import HIGHEST_QUALITY, LOWEST_QUALITY, Job
from o3d_nir.encoder.routes import Gridded, Layout, Models

_CLOSE = 0.98
_MAX_TRIES = 12
_DOUBLINGS_A_QUALITY = 0.6


class Fit(NamedTuple):
    quality: float
    data: bytes


def fit_budget(gridded: Gridded, models: Models, job: Job, budget: int) -> bytes:
    """The largest stream found within `budget`, or the smallest there is if none is.

    The search uses the priors alone, fits networks once where it ends, and searches again with those.
    """
    quick = replace(job, effort="fast")

    def layout(quality: float, base: Job) -> Layout:
        return gridded.lossy(models, replace(base, quality=quality))

    def colored(settled: Layout, base: Job) -> Callable[[float], bytes]:
        return lambda quality: settled.finish(models.color, replace(base, quality=quality))[0]

    if not gridded.cloud.has_color:
        found = _search(lambda q: colored(layout(q, quick), quick)(q), budget, 5.0)
        geometry = layout(found.quality, job).geometry if job.effort != "fast" else None
        if not geometry:
            return found.data
        refined = replace(job, fitted=geometry.shared)
        return _best(
            budget, found, _search(lambda q: colored(layout(q, refined), job)(q), budget, found.quality)
        )

    # Whole qualities suit geometry best, so it takes one of them and colour takes up the slack.
    rough = _search(lambda q: colored(layout(q, quick), quick)(q), budget, 5.0, close=0.8)
    settled = layout(math.floor(rough.quality + 0.25), job)
    found = _search(colored(settled, quick), budget, rough.quality)
    color = (
        settled.finish(models.color, replace(job, quality=found.quality))[1] if job.effort != "fast" else None
    )
    if color:
        found = _search(colored(settled, replace(job, fitted=color.shared)), budget, found.quality)
    return _best(budget, rough, found)


def _best(budget: int, first: Fit, second: Fit) -> bytes:
    """The later and better fit, unless it misses where the earlier one does not."""
    if _CLOSE * budget <= len(second.data) <= budget:
        return second.data
    fitting = [data for data in (first.data, second.data) if len(data) <= budget]
    return max(fitting, key=len) if fitting else min(first.data, second.data, key=len)


def _search(code: Callable[[float], bytes], budget: int, quality: float, close: float = _CLOSE) -> Fit:
    """The secant method on log size, kept inside the bracket found so far."""
    aim = math.log2(budget * (1 + close) / 2 + 1e-9)
    under: Fit | None = None
    over: Fit | None = None
    slope, last = _DOUBLINGS_A_QUALITY, None
    for _ in range(_MAX_TRIES):
        tried = Fit(quality, code(quality))
        if close * budget <= len(tried.data) <= budget:
            return tried
        under, over = (tried, over) if len(tried.data) <= budget else (under, tried)
        if last:
            slope = min(max(math.log2(len(tried.data) / len(last.data)) / (quality - last.quality), 0.02), 4)
        guess = min(
            max(quality + (aim - math.log2(len(tried.data))) / slope, LOWEST_QUALITY), HIGHEST_QUALITY
        )
        if under and over:
            margin = (over.quality - under.quality) / 8
            guess = min(max(guess, under.quality + margin), over.quality - margin)
        if guess == quality:
            break
        quality, last = guess, tried
    return under or tried
