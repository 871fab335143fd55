"""Recovers the motion that a scan was corrected for, from how far its points lie off the millimetre grid.

A point straight ahead was hardly moved, so its grid point is known, and gives a first estimate. That shows
the grid points a little further round, and so on to the whole turn.
"""

from collections.abc import Sequence

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.forms import ranks
from o3d_nir.codecs.scan.motion import MILLIMETRES, Motion, is_valid, move
from o3d_nir.kernels.angles import TURN

_PRIOR = np.array([0.01, 0.01, 0.03, 1.5, 0.1, 0.1])
"""A usual size of each part of a vehicle's motion in one turn."""

_SURE = 0.12e-3
"""A grid point is known when its place is known to within this many metres."""

_CANDIDATES, _ROUNDS = 4096, 12


def recover(columns: Sequence[Array]) -> tuple[Motion, Array] | None:
    """The motion, and the (n, 3) int64 millimetres that it turns into these x, y and z."""
    with np.errstate(all="ignore"):
        moved = np.stack(columns, axis=1, dtype=np.float64)
    if any(column.dtype.kind != "f" for column in columns) or not (np.abs(moved) < 1e4).all():
        return None
    shares = np.abs(np.arctan2(moved[:, 1], moved[:, 0]) / TURN)
    by_share = np.argsort(shares.astype(np.float32))[: np.count_nonzero(shares < 0.48)]
    if len(by_share) < 256:
        return None
    # Most of these are near the front, where the estimate starts.
    sample = moved[
        by_share[np.unique((np.linspace(0, 1, _CANDIDATES) ** 3 * (len(by_share) - 1)).astype(int))]
    ]
    twist, spread, known = np.zeros(6), np.diag(_PRIOR**2), 0
    slopes = _slopes(sample)
    for _ in range(_ROUNDS):
        doubt = ((slopes.reshape(-1, 6) @ spread).reshape(slopes.shape) * slopes).sum(axis=(1, 2))
        sure = np.argsort(doubt)[: max(np.count_nonzero(doubt < _SURE**2), 8)]
        twist, spread, fit = _refine(sample[sure], twist, len(sure) < len(sample))
        if not is_valid(twist) or (len(sure) > 64 and fit > 2e-5):
            return None
        if known == len(sample):
            break
        known = len(sure)
    twist = _refine(moved[by_share[::6]], twist, False)[0]
    if not is_valid(twist):
        return None
    near = _unmoved(sample, twist)
    twist = min(twist, rounded(twist), key=lambda one: np.count_nonzero(_misses(near, sample, one)))

    points = _unmoved(moved, twist)
    # Behind the vehicle the turn's two ends overlap, and a point may come from either.
    seam = np.flatnonzero(shares > 0.48)
    for end in (-1e-9, 1e-9):
        other = _unmoved(moved[seam], twist, moved[seam] * [1, 0, 1] + [0, end, 0])
        better = _misses(other, moved[seam], twist) < _misses(points[seam], moved[seam], twist)
        points[seam[better]] = other[better]
    made = Motion(twist).values(points, [column.dtype for column in columns])
    misses = [ranks(column) - ranks(axis) for column, axis in zip(columns, made, strict=True)]
    rows = tuple(map(np.flatnonzero, misses))
    if sum(map(len, rows)) > 2 * len(points):
        return None
    return Motion(twist, rows, tuple(miss[at] for miss, at in zip(misses, rows, strict=True))), points


def rounded(twist: Array) -> Array:
    """So coarse that `recover` finds this very twist again in the points that it has moved."""
    return np.concatenate([twist[:3].round(7), twist[3:].round(6)])


def _moved(points: Array, twist: Array) -> Array:
    points = points.copy()
    move(points, twist)
    return points


def _unmoved(moved: Array, twist: Array, start: Array | None = None) -> Array:
    """The nearest millimetres before the correction. It moves points little, so the loop converges."""
    points = moved - (_moved(start, twist) - start) if start is not None else moved.copy()
    rows: Array | slice = slice(None)
    for _ in range(_ROUNDS):
        change = moved[rows] - _moved(points[rows], twist)
        points[rows] += change
        rows = np.arange(len(points))[rows][np.einsum("ij,ij->i", change, change) > (2 * _SURE) ** 2]
    return MILLIMETRES.nearest(points)


def _metres(points: Array) -> Array:
    return MILLIMETRES.values(points, np.dtype(np.float32)).astype(np.float64)


def _misses(points: Array, moved: Array, twist: Array) -> Array:
    return np.asarray(np.abs(_moved(_metres(points), twist).astype(np.float32) - moved).sum(axis=1))


def _slopes(points: Array) -> Array:
    """(n, 3, 6): how each part of a small twist moves each point."""
    x, y, z = points.T
    zero, one = np.zeros_like(x), np.ones_like(x)
    rows = [[zero, z, -y, one, zero, zero], [-z, zero, x, zero, one, zero], [y, -x, zero, zero, zero, one]]
    return np.ascontiguousarray((np.array(rows) * (np.arctan2(y, x) / TURN)).transpose(2, 0, 1))


def _refine(moved: Array, twist: Array, wary: bool) -> tuple[Array, Array, float]:
    """One least-squares step. Returns the twist, its covariance, and the median miss that is left."""
    points = _metres(_unmoved(moved, twist))
    misses, slopes = (moved - _moved(points, twist)).ravel(), _slopes(points).reshape(-1, 6)
    # Each value was rounded to float32, which is finer near zero.
    noise = np.spacing(np.abs(moved.ravel()).clip(0.25).astype(np.float32)).astype(np.float64)
    left = misses
    for attempt in range(4 if wary else 2):
        usual = np.median(np.abs(left / noise))
        weights = 1 / (noise**2 * (1 + (attempt > 0) * usual**2) + left**2 * (attempt > 0 or not wary) / 9)
        weighted = slopes.T * weights
        spread = np.linalg.inv(weighted @ slopes + np.diag(_PRIOR**-2))
        step = spread @ (weighted @ misses)
        left = misses - slopes @ step
    return twist + step, 9 * spread, float(np.median(np.abs(left)))
