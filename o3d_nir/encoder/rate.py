"""--bpp: the best quality whose stream fits a number of bytes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, cast

from o3d_nir.bitstream.boxes import Task
from o3d_nir.codecs.base import HIGHEST_QUALITY, LOWEST_QUALITY, Job
from o3d_nir.encoder.assembly import Draft
from o3d_nir.encoder.plan import THINNED_FROM, Plan, thinned_plans
from o3d_nir.encoder.routes import AwaitingColor, Gridded
from o3d_nir.encoder.thinning import Thinning
from o3d_nir.encoder.trials import code, smallest

LEAST_SHARE = 0.97
"""A stream meets --bpp if it uses this share of the budget."""


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


@dataclass(frozen=True)
class Search:
    """For a setting from `low` to `high` at which a result has from `close` times its `budget` to all of it.

    `slope` is the first guess at the doublings of its size that a unit of the setting brings.
    """

    budget: int
    close: float = 0.98
    slope: float = 0.6
    low: float = LOWEST_QUALITY
    high: float = HIGHEST_QUALITY
    tries: int = 12

    def run[R: _Sized](self, code: Callable[[float], R], setting: float) -> tuple[float, R]:
        """The secant method on log size, kept inside the bracket found so far."""
        aim, slope = math.log2(self.budget * (1 + self.close) / 2 + 1e-9), self.slope
        under: tuple[float, R] | None = None
        over = last = under
        for _ in range(self.tries):
            tried = setting, code(setting)
            size = tried[1].size
            if self.close * self.budget <= size <= self.budget:
                return tried
            under, over = (tried, over) if size <= self.budget else (under, tried)
            if last:
                slope = min(max(math.log2(size / last[1].size) / (setting - last[0]), 0.02), 4)
            guess = min(max(setting + (aim - math.log2(size)) / slope, self.low), self.high)
            if under and over:
                margin = (over[0] - under[0]) / 8
                guess = min(max(guess, under[0] + margin), over[0] - margin)
            if guess == setting:
                break
            setting, last = guess, tried
        return under or tried


class _Tried(NamedTuple):
    plan: Plan
    draft: Draft

    @property
    def size(self) -> int:
        return self.draft.size


def fit_budget(plans: Sequence[Plan], job: Job, budget: int) -> tuple[Plan, Draft]:
    """The largest stream found within `budget`, or the smallest there is if none is, and its qualities.

    If the `plans` both upsample and thin, thinning takes over at the quality where it does for --quality.
    """
    found = [] if plans[0].thinning else _upsampled(plans[0], job, budget)
    if (thinning := plans[-1].thinning) and all(
        (one.plan.geometry_quality or 0) >= THINNED_FROM for one in found
    ):
        found = _thinned(plans[-1], thinning, job, budget)
    fitting = [one for one in found if one.size <= budget]
    plan, draft = max(fitting, key=lambda one: one.size) if fitting else min(found, key=lambda one: one.size)
    short = ("No setting comes closer to --bpp on this cloud.",) * (draft.size < LEAST_SHARE * budget)
    return replace(plan, notes=plan.notes + short), draft


def _thinned(plan: Plan, thinning: Thinning, job: Job, budget: int) -> list[_Tried]:
    """The search uses the priors alone. Its route then gets a few tries with fitted networks."""

    def plans(quality: float) -> list[Plan]:
        color_quality = quality if thinning.prepared.cloud.has_color else None
        return thinned_plans(thinning, plan.codecs, thinning.coarseness(quality), color_quality)

    def fitted(quality: float) -> _Tried:
        own = min(plans(quality), key=lambda one: one.route != quick.plan.route)
        return _Tried(own, code(own, job))

    search = Search(budget)
    quality, quick = search.run(lambda one: _Tried(*smallest(plans(one), replace(job, effort="fast"))), 5.0)
    if not job.rounds:
        return [quick]
    return [replace(search, close=LEAST_SHARE, tries=3).run(fitted, quality)[1], quick]


def _upsampled(plan: Plan, job: Job, budget: int) -> list[_Tried]:
    """The search uses the priors alone, fits networks once where it ends, and searches again with those."""
    gridded, codecs = cast(Gridded, plan.gridded), plan.codecs
    quick, search = replace(job, effort="fast"), Search(budget)

    def both(base: Job) -> Callable[[float], Draft]:
        def code(quality: float) -> Draft:
            asked = replace(base, quality=quality)
            return gridded.lossy(codecs, asked).finish(codecs.color, asked)

        return code

    def color(positioned: AwaitingColor, base: Job) -> Callable[[float], Draft]:
        return lambda quality: positioned.finish(codecs.color, replace(base, quality=quality))

    if gridded.cloud.has_color:
        # Whole qualities suit geometry best, so it takes one of them and colour takes up the slack.
        first = replace(search, close=0.8).run(both(quick), 5.0)[0]
        coarse: float = math.floor(first + 0.25)
        positioned = gridded.lossy(codecs, replace(job, quality=coarse))
        quality, draft = search.run(color(positioned, quick), first)
        if job.budget.rounds and positioned.colors:
            fitted = color(positioned, job)(quality).parameters.get(Task.COLOR)
            quality, draft = search.run(color(positioned, replace(job, parameters=fitted)), quality)
    else:
        quality, draft = search.run(both(quick), 5.0)
        first = quality
        if job.budget.rounds and (coded := gridded.lossy(codecs, replace(job, quality=first)).geometry):
            quality, draft = search.run(both(replace(job, parameters=coded.parameters)), first)
        coarse = quality
    found = [_Tried(replace(plan, geometry_quality=coarse, color_quality=quality), draft)]
    if (
        not search.close * budget <= draft.size <= budget
    ):  # colour alone may have too little slack, as when it is flat
        quality, draft = search.run(both(quick), first)
        found.append(_Tried(replace(plan, geometry_quality=quality, color_quality=quality), draft))
    return found
