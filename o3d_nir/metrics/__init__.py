"""Distortion between two clouds, as MPEG's pc_error defines it."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from o3d_nir.cloud import Array, Cloud
from o3d_nir.errors import InputError, UsageError
from o3d_nir.metrics.markers import measured, random_rows
from o3d_nir.metrics.matching import Match, Points, match_both
from o3d_nir.metrics.normals import estimate_normals, hand_over, stored_normals

# Full-range BT.709, rounded as in pc_error. Rows: Y, Cb, Cr.
_YCBCR = np.array([[0.2126, 0.7152, 0.0722], [-0.1146, -0.3854, 0.5], [0.5, -0.4542, -0.0458]])

_FAR = 100
"""A point this many times the cloud's size away from it says nothing about that size."""


@dataclass(frozen=True)
class Comparison:
    """Each figure is the worse of the two directions. A PSNR is in dB, and infinite where nothing differs."""

    d1_psnr: float
    d2_psnr: float | None  # None if it was not asked for
    normals_estimated: bool  # D2 rests on estimated normals, because the original has none
    y_psnr: float | None  # None unless both clouds have colour
    cb_psnr: float | None
    cr_psnr: float | None
    peak: float
    mean_error: float  # distance to the other cloud's nearest point, in the file's units
    max_error: float
    rows: tuple[int, int]


@dataclass(frozen=True)
class PointErrors:
    """For each row, as `compare` pairs it with the other cloud."""

    distances: Array  # (n,), in the file's units
    colors: Array | None  # (n,), the root mean square over R, G and B, in 8-bit levels


def compare(a: Cloud, b: Cloud, peak: float | None = None, *, d2: bool = True) -> Comparison:
    """How far `b` is from the original `a`, in geometry and colour, whatever the order of their rows.

    Rows without a finite position are left out, and duplicates are merged. `peak` defaults to
    `default_peak(a)`. With `d2=False` no normals are needed, which is several times faster.
    """
    if peak is None:
        peak = default_peak(a)
    elif not 0 < peak < math.inf:
        raise UsageError(f"the peak must be a positive number, not {peak}")
    color = a.has_color and b.has_color
    normals = stored_normals(a) if d2 else None
    errors = np.zeros(7) if a == b else _errors(*_points(a, b, normals), d2)
    mean_error, max_error, point_mse, plane_mse, *color_mse = errors.tolist()
    y, cb, cr = (_psnr(255, mse) if color else None for mse in color_mse)
    return Comparison(
        d1_psnr=_psnr(peak, point_mse / 3),
        d2_psnr=_psnr(peak, plane_mse / 3) if d2 else None,
        normals_estimated=d2 and normals is None,
        y_psnr=y,
        cb_psnr=cb,
        cr_psnr=cr,
        peak=float(peak),
        mean_error=mean_error,
        max_error=max_error,
        rows=(len(a), len(b)),
    )


def point_errors(a: Cloud, b: Cloud) -> tuple[PointErrors, PointErrors]:
    """How far each row of `a` is from `b`, and each row of `b` from `a`. Positions must be finite."""
    first, second = _points(a, b)
    forth, back = match_both(first, second, ties=first.colors is not None)
    return _row_errors(a, first, second, forth), _row_errors(b, second, first, back)


def default_peak(cloud: Cloud) -> float:
    """2^bits - 1 for a voxelised cloud (whole coordinates from 0 up), else its box's longest side."""
    axes = main_body(cloud).positions.T
    if not len(axes[0]):
        return 1.0
    low, high = np.array([(axis.min(), axis.max()) for axis in axes]).T
    if not cloud.scaling and low.min() >= 0 and high.max() < 2**32 and np.all(axes == np.rint(axes)):
        return float(2 ** max(int(high.max()).bit_length(), 1) - 1)
    return float((high - low).max()) or 1.0


def main_body(cloud: Cloud) -> Cloud:
    """The positions without the rows that mark "no return", and without a few far away from all others."""
    cloud = measured(cloud.select(()))
    if not len(cloud):
        return cloud
    some = np.sort(random_rows(cloud, 4096).positions, axis=0)
    low, high = some[[len(some) // 100, -1 - len(some) // 100]]
    margin = _FAR * (high - low).max() or math.inf
    x, y, z = (np.abs(cloud.positions - (low + high) / 2) <= margin).T
    return cloud if (near := x & y & z).all() else cloud.take(near)


def _psnr(peak: float, mse: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(mse) if mse else math.inf


def _points(a: Cloud, b: Cloud, normals: Array | None = None) -> tuple[Points, Points]:
    first, second = _colors(a, b) if a.has_color and b.has_color else (None, None)
    return Points.of(a.positions, first, normals), Points.of(b.positions, second)


def _colors(a: Cloud, b: Cloud) -> tuple[Array, Array]:
    """Both in 8 bits. A copy that has lost its brightest points is still on the original's scale."""
    first, readings = a.colors, [b.colors_under(white) for white in {a.white, b.white}]
    if len(readings) > 1 and len(a) and len(b):
        readings.sort(key=lambda colors: abs(colors.mean() - first.mean()))
    return first, readings[0]


def _errors(a: Points, b: Points, d2: bool) -> Array:
    """Mean and largest distance, then the mean squared errors D1, D2, Y, Cb and Cr."""
    if not len(a.positions) or not len(b.positions):
        if len(a.positions) or len(b.positions):
            raise InputError("only one of the two clouds has points, so there is no distance between them")
        return np.zeros(7)
    forth, back = match_both(a, b, ties=d2 or a.colors is not None)
    normals_a = normals_b = None
    if d2 and (forth.distances.any() or back.distances.any()):
        normals_a = estimate_normals(a) if a.normals is None else a.normals
        normals_b = hand_over(normals_a, forth, back, oriented=a.normals is not None)
    with ThreadPoolExecutor(2) as pool:
        return np.maximum(*pool.map(_one_way, (a, b), (b, a), (forth, back), (normals_b, normals_a)))


def _one_way(source: Points, target: Points, match: Match, normals: Array | None) -> Array:
    """The figures of `_errors` from `source` to `target`, whose `normals` are given if D2 is wanted."""
    distances = match.distances
    plane_mse, color_mse = 0.0, np.zeros(3)
    if normals is not None:
        rows, columns = match.pairs
        along = np.einsum("ij,ij->i", source.positions[rows] - target.positions[columns], normals[columns])
        plane_mse = np.sum(along**2 / match.counts[rows]) / len(distances)
    if (difference := _color_difference(source, target, match)) is not None:
        products = np.einsum("in,jn->ij", difference, difference, dtype=np.int64)
        color_mse = np.diag(_YCBCR @ products @ _YCBCR.T) / len(distances)
    return np.array([distances.mean(), distances.max(), np.mean(distances**2), plane_mse, *color_mse])


def _color_difference(source: Points, target: Points, match: Match) -> Array | None:
    """(3, n) int16: the rounded mean RGB of each point's nearest, less its own."""
    if source.colors is None or target.colors is None:
        return None
    (rows, columns), counts = match.pairs, match.counts.astype(np.int16)
    sums = np.zeros((3, len(counts)), np.int16)  # enough for the few that can tie
    for total, channel in zip(sums, target.colors.T, strict=True):
        np.add.at(total, rows, channel[columns].astype(np.int16))
    return (2 * sums + counts) // (2 * counts) - source.colors.T


def _row_errors(cloud: Cloud, source: Points, target: Points, match: Match) -> PointErrors:
    merged = len(source.positions) < len(cloud)
    rows = source.tree.query(cloud.positions, workers=-1)[1] if merged else slice(None)
    difference = _color_difference(source, target, match)
    colors = (
        None if difference is None else np.sqrt(np.square(difference, dtype=np.float32).mean(axis=0))[rows]
    )
    return PointErrors(match.distances[rows], colors)
