"""Bjontegaard's delta rate: how many more bytes one codec needs than another for the same quality."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.interpolate import PchipInterpolator

from o3d_nir.bench.results import OURS, Result, group
from o3d_nir.bench.tasks import METRICS, TASKS

Span = tuple[float, float]
Curve = Mapping[float, float]
"""The rate at each PSNR."""


@dataclass(frozen=True)
class Delta:
    """Our rate against an anchor's, in percent: negative is smaller. None where `remark` says why.

    For an exact task it compares two sizes, and has no range.
    """

    cloud: str
    task: str
    codec: str
    anchor: str
    metric: str
    percent: float | None
    low_db: float | None = None
    high_db: float | None = None
    remark: str = ""


def bd_rate(ours: Curve, anchor: Curve, span: Span) -> float:
    """The mean difference in log rate over `span`, with PCHIP interpolation, as a percentage."""
    areas = [
        PchipInterpolator(sorted(points), np.log([points[psnr] for psnr in sorted(points)])).integrate(*span)
        for points in (ours, anchor)
    ]
    return 100 * math.expm1((areas[0] - areas[1]) / (span[1] - span[0]))


def curve(results: Iterable[Result], metric: str) -> Curve:
    """The lowest rate of each finite PSNR."""
    falling = sorted(results, key=lambda result: -result.bpp)
    points = ((getattr(result, metric), result.bpp) for result in falling)
    return {psnr: rate for psnr, rate in points if psnr is not None and math.isfinite(psnr)}


def deltas(results: Sequence[Result], spans: Mapping[str, Span]) -> Iterator[Delta]:
    """Each of our codecs against each other codec.

    `spans` fixes the range of a task's first metric, under the key TASK or TASK:ANCHOR. Any other is taken
    over the range that the two curves share.
    """
    for (cloud, task), curves in group(results).items():
        metrics = TASKS[task].metrics
        for (index, codec), (other, anchor) in product(enumerate(curves), repeat=2):
            if not codec.startswith(OURS) or (anchor.startswith(OURS) and other <= index):
                continue
            names = (cloud, task, codec, anchor)
            if not metrics:
                ours, theirs = (min(result.bpp for result in curves[name]) for name in (codec, anchor))
                yield Delta(*names, "size", 100 * (ours / theirs - 1))
            for metric in metrics:
                span = spans.get(f"{task}:{anchor}", spans.get(task)) if metric == metrics[0] else None
                pair = curve(curves[codec], metric), curve(curves[anchor], metric)
                if all(pair):
                    yield Delta(*names, METRICS[metric], *_over(*pair, span))


def _over(
    ours: Curve, anchor: Curve, span: Span | None
) -> tuple[float | None, float | None, float | None, str]:
    """The last four fields of a `Delta`. Nothing is extrapolated."""
    low, high = max(min(ours), min(anchor)), min(max(ours), max(anchor))
    if low >= high:
        return None, None, None, "the curves share no range"
    if span and not low <= span[0] < span[1] <= high:
        return None, *span, f"the curves share only {low:.2f} to {high:.2f} dB"
    span = span or (low, high)
    return bd_rate(ours, anchor, span), *span, ""
