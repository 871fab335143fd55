"""--bpp: the best quality whose stream fits a number of bytes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, cast

from o3d_nir.bitstream.boxes import Task
from o3d_nir.codecs.base import HIGHEST_QUALITY, LOWEST_QUALITY, Job
from o3d_nir.encoder.assembly import Draft
from o3d_nir.encoder.plan import Plan
from o3d_nir.encoder.routes import AwaitingColor, Gridded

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


def fit_budget(plan: Plan, job: Job, budget: int) -> tuple[Plan, Draft]:
    """The largest stream found within `budget`, or the smallest there is if none is, and its qualities.

    The search uses the priors alone, fits networks once where it ends, and searches again with those.
    """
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
    found = [(replace(plan, geometry_quality=coarse, color_quality=quality), draft)]
    if (
        not search.close * budget <= draft.size <= budget
    ):  # colour alone may have too little slack, as when it is flat
        quality, draft = search.run(both(quick), first)
        found.append((replace(plan, geometry_quality=quality, color_quality=quality), draft))
    fitting = [pair for pair in found if pair[1].size <= budget]
    plan, draft = (
        max(fitting, key=lambda pair: pair[1].size) if fitting else min(found, key=lambda pair: pair[1].size)
    )
    short = ("No setting comes closer to --bpp on this cloud.",) * (draft.size < LEAST_SHARE * budget)
    return replace(plan, notes=plan.notes + short), draft
