"""What the compression pipeline reports of each .nir file: a row of its table, and a point of its plot."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import fmean
from typing import Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from o3d_nir.batch.recorded import Figures
from o3d_nir.files import atomic_output

_PLOTTED = {"d1_psnr": "geometry: D1 PSNR (dB)", "y_psnr": "colour: Y PSNR (dB)"}
_MOST_NAMED = 10  # as many as matplotlib has colours
_LONGEST_NAME = 32


@dataclass(frozen=True)
class Result:
    """`setting` is the subfolder of a swept rate. The figures of `compare` are None for an exact file."""

    cloud: str
    setting: str
    points: int
    bytes: int
    bpp: float
    encode_s: float
    d1_psnr: float | None
    y_psnr: float | None
    cb_psnr: float | None
    cr_psnr: float | None
    peak: float | None
    mean_error: float | None
    max_error: float | None

    @classmethod
    def of(cls, cloud: str, setting: str, figures: Figures) -> Self:
        own = (cloud, setting, figures.points, figures.bytes, figures.bpp, figures.seconds)
        return cls(*own, *(figures.quality.get(field.name) for field in fields(cls)[len(own) :]))

    def has(self, figure: str) -> bool:
        """Whether it is a finite number. A PSNR is infinite where nothing was lost."""
        return (value := getattr(self, figure)) is not None and math.isfinite(value)

    def __str__(self) -> str:
        psnrs = (f"{name[:-5].upper()} {getattr(self, name):.2f} dB" for name in _PLOTTED if self.has(name))
        facts = (f"{self.bytes:,} bytes", f"{self.bpp:.3f} bits per point", *psnrs)
        return f"{Path(self.setting, self.cloud).as_posix()}: {', '.join(facts)}"


def plot(results: Sequence[Result], path: Path) -> None:
    """Each PSNR against the rate, or the rates alone if nothing was lost.

    Fixed margins, few ticks and light compression save time that a small folder would feel.
    """
    metrics = [metric for metric in _PLOTTED if any(result.has(metric) for result in results)]
    panels = len(metrics) or 1
    figure = Figure((6 * panels, 4.2), dpi=100)
    figure.subplots_adjust(0.14 / panels, 0.12, 1 - 0.04 / panels, 0.96)
    row = figure.subplots(1, panels, squeeze=False)[0]
    for axes, metric in zip(row, metrics, strict=False):
        _curves(axes, [result for result in results if result.has(metric)], metric)
    if not metrics:
        row[0].hist([result.bpp for result in results], bins="sturges", rwidth=0.9)
        row[0].set_ylabel("clouds")
        row[0].locator_params("y", integer=True)
    for axes in row:
        axes.set_xlabel("bits per point")
        axes.locator_params(nbins=4)
    with atomic_output(path, force=True) as file:
        figure.savefig(file, format="png", pil_kwargs={"compress_level": 1})


def _curves(axes: Axes, results: Sequence[Result], metric: str) -> None:
    """A curve for each cloud. Many clouds get a dot each, and one curve through each setting's mean."""
    clouds, settings = defaultdict(list), defaultdict(list)
    for result in results:
        point = (result.bpp, getattr(result, metric))
        clouds[result.cloud].append(point)
        settings[result.setting].append(point)
    if len(clouds) > _MOST_NAMED:
        axes.plot(*zip(*(point for dots in clouds.values() for point in dots), strict=True), ".", alpha=0.3)
        means = [(fmean(x for x, _ in dots), fmean(y for _, y in dots)) for dots in settings.values()]
        curves = {f"mean of {len(clouds):,} clouds": means}
    else:
        curves = dict(clouds)
    lines = [axes.plot(*zip(*sorted(points), strict=True), "o-")[0] for points in curves.values()]
    names = [name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}" for name in curves]
    for text in axes.legend(lines, names, fontsize="small").get_texts():
        text.set_parse_math(False)  # names come from files
    axes.set_ylabel(_PLOTTED[metric])
    axes.grid(color="0.9")
