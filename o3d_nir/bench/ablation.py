"""The three ablations of the paper's Fig. 5: frequencies, sampling and threshold.

Rates count a model's own bytes, and qualities come from its integer decoder.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from o3d_nir.bench.plots import sheet
from o3d_nir.bitstream.boxes import Box
from o3d_nir.bitstream.grid import in_range, voxels_of
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.codecs.base import Job, Part
from o3d_nir.codecs.coordinate.color_encoder import NIRAttributeEncoder
from o3d_nir.codecs.coordinate.geometry import CoordinateGeometry
from o3d_nir.codecs.coordinate.geometry_encoder import NIRGeometryEncoder, cube_payloads
from o3d_nir.codecs.coordinate.threshold import to_tau
from o3d_nir.encoder.partition import Groups
from o3d_nir.errors import InputError
from o3d_nir.metrics import compare
from o3d_nir.progress import Progress, silent
from o3d_nir.spatial.grids import suited_grid

FREQUENCIES = (0, 3, 6, 12)
BETAS = {"β = ζ": 0.0, "β = 0.1": 0.1, "β = 0.5": 0.5}

_SWEPT_BETA = 0.5
_RATIO_FACTORS = (0.5, 0.7, 0.85, 1.2, 1.5, 2.2)


@dataclass(frozen=True)
class Point:
    """`psnr` is Y in the study "frequencies", and D1 in "beta" and "threshold".

    `ratio` is the scaling ratio: decoded voxels for each original one.
    """

    study: str
    curve: str
    quality: float
    bpp: float
    psnr: float
    tau: float | None = None
    ratio: float | None = None


def ablate(
    cloud: Cloud,
    geometry: NIRGeometryEncoder,
    attribute: NIRAttributeEncoder,
    jobs: Sequence[Job],
    progress: Progress = silent,
) -> Iterator[Point]:
    """One fit for each job and each value of L or beta, on a cloud with colour."""
    voxels, colors = _voxelised(cloud)
    part = Part(Box.around(voxels), voxels)
    fits, done = len(jobs) * (len(FREQUENCIES) + len(BETAS)), count()
    for job in jobs:
        for frequencies in FREQUENCIES:
            progress("ablations", next(done), fits)
            encoder = replace(attribute, frequencies=frequencies, finest_period=0)
            yield _color_point(encoder, part, colors, job)
        for curve, beta in BETAS.items():
            progress("ablations", next(done), fits)
            yield from _geometry_points(replace(geometry, beta=beta, threshold=None), curve, part, job)
    progress("ablations", fits, fits)


def plot(points: Sequence[Point], path: Path) -> None:
    rate, tau = "bits per point", "threshold τ"
    panels = (
        ("(a) Positional encoding", "frequencies", "bpp", rate, "psnr", "Y PSNR (dB)"),
        ("(b) Sampling", "beta", "bpp", rate, "psnr", "D1 PSNR (dB)"),
        ("(c) Threshold", "threshold", "tau", tau, "psnr", "D1 PSNR (dB)"),
        ("(c) Scaling ratio; dashed at the best D1", "threshold", "tau", tau, "ratio", "voxels out / in"),
    )
    with sheet(path, len(panels)) as row:
        for axes, (title, study, x, xlabel, y, ylabel) in zip(row, panels, strict=True):
            for curve in dict.fromkeys(point.curve for point in points if point.study == study):
                own = [point for point in points if (point.study, point.curve) == (study, curve)]
                pairs = sorted((getattr(point, x), getattr(point, y)) for point in own)
                (line,) = axes.plot(*zip(*pairs, strict=True), marker="o", markersize=4, label=curve)
                if y == "ratio":
                    best = max(own, key=lambda point: point.psnr)
                    axes.axhline(getattr(best, y), color=line.get_color(), linestyle="--", linewidth=1)
            axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
            axes.legend()


def _voxelised(cloud: Cloud) -> tuple[Array, Array]:
    """The sorted voxels on the grid that lossy coding would choose, and their colours."""
    voxels = voxels_of(cloud, suited_grid(cloud)[0])
    groups = Groups.of(voxels, in_range(voxels))
    if not len(groups.voxels):
        raise InputError("the ablations need a cloud with points")
    return groups.voxels, groups.means(cloud.colors)


def _cloud(voxels: Array, *channels: Array) -> Cloud:
    return Cloud(dict(zip((*AXES, *CHANNELS), (*voxels.T, *channels), strict=False)))


def _color_point(encoder: NIRAttributeEncoder, part: Part, colors: Array, job: Job) -> Point:
    coded = encoder.encode([part], [colors], job)
    y_psnr = compare(
        _cloud(part.voxels, *colors.T), _cloud(part.voxels, *coded.decoded[0].T), d2=False
    ).y_psnr
    assert job.quality is not None and y_psnr is not None
    bpp = 8 * len(coded.shared) / len(colors)
    return Point("frequencies", f"L = {encoder.frequencies}", job.quality, bpp, y_psnr)


def _geometry_points(encoder: NIRGeometryEncoder, curve: str, part: Part, job: Job) -> Iterator[Point]:
    field = encoder.fit([part], job)
    best, candidates = encoder.choose_threshold(field, [part], job.progress)
    size = len(CoordinateGeometry(field, best).to_bytes()) + len(cube_payloads([part], field.cube_bits)[0])
    bpp = 8 * size / len(part.voxels)

    def point(study: str, curve: str, threshold: int) -> Point:
        assert job.quality is not None
        d1 = compare(_cloud(part.voxels), _cloud(candidates.decoded(threshold)[0]), d2=False).d1_psnr
        return Point(study, curve, job.quality, bpp, d1, to_tau(threshold), candidates.ratio(threshold))

    yield point("beta", curve, best)
    if encoder.beta == _SWEPT_BETA:
        for threshold in sorted(
            {best, *candidates.thresholds(np.multiply(_RATIO_FACTORS, candidates.ratio(best)))}
        ):
            yield point("threshold", f"{bpp:.3f} bpp", threshold)
