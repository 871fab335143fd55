"""Recognises a spinning lidar in a list of points, and measures its lasers from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud
from o3d_nir.codecs.scan.beams import (
    ELEVATION,
    HEIGHT,
    MAX_COUNTS,
    MAX_PRECISION,
    MAX_SPACING,
    PHASE,
    REACH,
    SIDE,
    START,
    Sensor,
)
from o3d_nir.codecs.scan.sweep.calibration import has_lasers
from o3d_nir.kernels.angles import TURN, cosine_sine
from o3d_nir.kernels.jit import inline, kernel

_SAMPLE = 4096
_LEAST_RING_ROWS = 32
_SPACINGS = (0.002, 0.0025, 0.004, 0.005, 0.01, 0.001)
"""The range steps of common lidars, in metres."""

_BACKLASH = 1 / 64
"""How far, in turns, a point may lie behind the one before it."""

_FOLLOW = 11
_SIDES = 96


class _Polar(NamedTuple):
    """(n,) float64 each: azimuth in turns, distance from the axis, and height."""

    turns: Array
    flat: Array
    z: Array


def is_sweep(cloud: Cloud) -> bool:
    positions = [cloud[axis] for axis in AXES]
    return is_lidar(positions) or has_lasers(positions)


def is_lidar(positions: Sequence[Array]) -> bool:
    """Whether most rows lie a little further round the z axis than the one before, at its elevation."""
    x, y, z = positions
    if len(x) < 8 * _LEAST_RING_ROWS:
        return False
    rows = np.linspace(0, len(x) - 2, 256).astype(np.int64)[:, None] + np.arange(2)
    with np.errstate(all="ignore"):
        across = x[rows].astype(np.float64) + 1j * y[rows]
        step = np.angle(across[:, 1] / across[:, 0])
        climb = np.diff(np.arctan2(z[rows], np.abs(across)))[:, 0]
    seen = np.isfinite(step) & np.isfinite(climb)
    if seen.sum() < 32:
        return False
    step = step[seen] * np.sign(np.median(step[seen]))
    usual = np.median(step)
    regular = (np.abs(step - usual) < 0.7 * usual) & (np.abs(climb[seen]) < usual / 2)
    return bool(TURN / MAX_COUNTS < usual < 0.05 and regular.mean() > 0.5)


def measure(points: Array, unit: float) -> Sensor | None:
    """The sensor that took these (n, 3) int64 points, whose integers are `unit` metres apart."""
    if np.abs(points).max() > REACH // 64:
        return None
    x, y, z = points.T.astype(np.float64)
    polar = _Polar(np.arctan2(y, x) / TURN, np.maximum(np.sqrt(x * x + y * y), 1), z)
    pairs = np.linspace(0, len(x) - 2, _SAMPLE).astype(np.int64)
    steps = _wrapped(polar.turns[pairs + 1] - polar.turns[pairs])
    if not (direction := int(np.sign(np.median(steps)))):
        return None
    starts = _find_rings(polar, direction)
    if (len(starts) - 1) * _LEAST_RING_ROWS > len(x):
        return None
    counts, ticks = _rotor_counts(steps * direction, polar.flat[pairs], polar.flat[pairs + 1], unit)
    lasers, scratch = np.zeros((len(starts) - 1, 5)), np.zeros((2 * _SIDES + 1, 2))
    _fit_cones(polar, starts, lasers, 1)
    _settle_borders(polar, starts, lasers)
    coherence = _fit_phases(polar, starts, float(counts), lasers, scratch)
    raw = ticks and coherence > 0.7
    if not raw:
        lasers[:, PHASE], lasers[:, SIDE] = 0, 0
    _fit_cones(polar, starts, lasers, 1)
    spacing = (raw and _range_spacing(polar, starts, lasers, unit)) or max(0.001 / unit, 1.0)
    precision = min(round(math.log2(np.median(polar.flat[pairs]))) + 11, MAX_PRECISION)
    whole = np.rint(np.nan_to_num(lasers / Sensor.units(precision)).clip(-REACH, REACH)).astype(np.int64)
    return Sensor(
        starts, whole, precision, direction * counts, min(spacing, MAX_SPACING), 0 if raw else _FOLLOW
    )


def _wrapped(turns: Array) -> Array:
    return np.asarray(turns - np.rint(turns))


def _find_rings(polar: _Polar, direction: int) -> Array:
    """Each ring's first row, and the end. A ring is one turn from some azimuth: the one that fits best."""
    turns = polar.turns * direction
    laps = np.append(0, np.cumsum(-np.floor(np.diff(turns) + _BACKLASH)))
    swept = np.maximum.accumulate(turns + laps)
    seen = np.sort(turns[:: max(len(turns) // _SAMPLE, 1)])
    gaps = np.diff(seen, append=seen[0] + 1)
    cuts = (0.0, 0.5, turns[0] - 1e-4, seen[gaps.argmax()] + gaps.max() / 2)

    def starts(cut: float) -> Array:
        borders = np.arange(math.floor(swept[0] - cut), swept[-1] - cut + 1) + cut
        return np.union1d(np.searchsorted(swept, borders), [0, len(swept)])

    def misfit(rings: Array) -> float:
        return _fit_cones(polar, rings, np.zeros((len(rings) - 1, 5)), 16) + 100 * len(rings) / 16

    return min(map(starts, cuts), key=misfit)


def _rotor_counts(steps: Array, flat: Array, next_flat: Array, unit: float) -> tuple[int, bool]:
    """The rotor's counts in a turn, and whether the steps between rows are really whole numbers of them."""
    usual = float(np.median(steps))
    noise = max(0.41, 4e-4 / unit) / TURN / flat
    # Parallax moves the azimuth where the range jumps.
    clean = (
        (np.abs(1 / flat - 1 / next_flat) < unit * 1e-3) & (noise <= np.median(noise)) & (steps < 4 * usual)
    )
    clean &= steps * MAX_COUNTS >= 1
    steps, noise = steps[clean], noise[clean]
    fallback = round(1 / max(usual, 1 / MAX_COUNTS))
    if len(steps) < 64:
        return fallback, False
    for _ in range(2):
        usual = float(np.mean(steps[np.abs(steps - usual) <= np.abs(steps - usual).min() + 4 * noise]))
    parts = [k for k in range(1, 41) if k == 1 or usual / k > 12 * noise.mean()]
    shares = [np.mean(np.abs(_wrapped(steps * k / usual)) * usual / k < 3 * noise) for k in parts]
    counts = next(k for k, share in zip(parts, shares, strict=True) if share > max(shares) - 0.01) / usual
    # The mean step is a little uncertain, and makers choose round numbers.
    choices = [round(counts / size) * size for size in (1000, 512, 100, 50, 1)]
    counts = next((choice for choice in choices if abs(choice - counts) < counts * 1e-3), choices[-1])
    return (counts, True) if max(shares) > 0.8 and 1 <= counts <= MAX_COUNTS else (fallback, False)


def _range_spacing(polar: _Polar, starts: Array, lasers: Array, unit: float) -> float | None:
    """The step that the ranges count in, if they do. Each laser's start is then fitted to it."""
    trial = lasers.copy()
    kept = [
        s / unit
        for s in _SPACINGS
        if s / unit > 1.5 and _fit_starts(polar, starts[:5], s / unit, trial) > 0.4
    ]
    if not kept:
        return None
    # After --max-error, the ranges keep to a multiple of the lidar's own step.
    ring = int(np.maximum.reduceat(polar.flat, starts[:-1]).argmax())
    ahead = np.sqrt(np.abs(polar.flat[starts[ring] : starts[ring + 1]] ** 2 - lasers[ring, SIDE] ** 2))
    jumps = np.abs(np.rint(np.diff(ahead) / math.cos(lasers[ring, ELEVATION] * TURN) / max(kept)))
    jumps = np.sort(jumps[jumps > 0])
    least = jumps[len(jumps) // 8] if len(jumps) >= 16 else 1
    spacing = max(kept) * float(least if least > 1 and np.mean(jumps % least == 0) > 0.8 else 1)
    _fit_starts(polar, starts, spacing, lasers)
    return spacing


@inline
def _ahead(flat: float, side: float) -> float:
    """The distance along a beam's shadow on the ground."""
    return math.sqrt(max(flat * flat - side * side, 0.0))


@inline
def _weight(miss: float, spread: float) -> float:
    return 1.0 if miss <= spread else (spread / miss) ** 2


@kernel
def _fit_cones(polar: _Polar, starts: Array, lasers: Array, stride: int) -> float:
    """Fit each laser's elevation and height, giving outliers little weight. Returns about the bits missed."""
    bits = 0.0
    for ring in range(len(lasers)):
        side, height, slope, spread = lasers[ring, SIDE], 0.0, 0.0, np.inf
        for attempt in range(4):
            total = sum_d = sum_z = sum_dd = sum_dz = missed = 0.0
            for i in range(starts[ring], starts[ring + 1], stride if attempt == 3 else max(stride, 4)):
                d = _ahead(polar.flat[i], side)
                miss = abs(polar.z[i] - height - slope * d)
                weight = _weight(miss, spread)
                total, missed = total + weight, missed + weight * miss
                sum_d, sum_z = sum_d + weight * d, sum_z + weight * polar.z[i]
                sum_dd, sum_dz = sum_dd + weight * d * d, sum_dz + weight * d * polar.z[i]
                bits += math.log2(1.0 + miss) if attempt == 3 and stride > 1 else 0.0
            # A ring at one distance does not show its height, which then stays near 0.
            total *= 1.0 + 1e-9
            slope = (total * sum_dz - sum_d * sum_z) / max(total * sum_dd - sum_d * sum_d, 1e-9)
            height = (sum_z - slope * sum_d) / total
            spread = max(2.0 * missed / total, 0.6) if attempt else np.inf
        lasers[ring, ELEVATION], lasers[ring, HEIGHT] = math.atan(slope) / TURN, height
    return bits


@kernel
def _settle_borders(polar: _Polar, starts: Array, lasers: Array) -> None:
    """Give the rows at each end of a ring to the next one, where they lie nearer to its cone."""
    for ring in range(1, len(lasers)):
        for way in (-1, 1):
            while starts[ring - 1] < starts[ring] + way < starts[ring + 1]:
                i = starts[ring] - (way < 0)
                before, after = _cone_miss(polar, lasers, ring - 1, i), _cone_miss(polar, lasers, ring, i)
                if way * (after - before) <= 0:
                    break
                starts[ring] += way


@inline
def _cone_miss(polar: _Polar, lasers: Array, ring: int, i: int) -> float:
    return abs(polar.z[i] - lasers[ring, HEIGHT] - polar.flat[i] * math.tan(lasers[ring, ELEVATION] * TURN))


@kernel
def _fit_phases(polar: _Polar, starts: Array, counts: float, lasers: Array, sums: Array) -> float:
    """Find each laser's side offset and phase, at which its azimuths fall on the rotor's counts.

    Returns the share of the points that then do.
    """
    hits = 0
    for ring in range(len(lasers)):
        first, end = starts[ring], starts[ring + 1]
        stride, nearest = max((end - first) // 96, 1), np.inf
        for i in range(first, end, stride):
            nearest = min(nearest, polar.flat[i])
        # Try offsets so close that the nearest point's phase moves by a sixth of a count between them.
        pace = nearest * TURN / counts / 6
        for k in range(len(sums)):
            sums[k, 0] = sums[k, 1] = 0.0
        for i in range(first, end, stride):
            drift = counts * pace / polar.flat[i] / TURN
            cosine, sine = cosine_sine(polar.turns[i] * counts + _SIDES * drift)
            by_cosine, by_sine = cosine_sine(-drift)
            for k in range(len(sums)):
                sums[k, 0], sums[k, 1] = sums[k, 0] + cosine, sums[k, 1] + sine
                cosine, sine = cosine * by_cosine - sine * by_sine, sine * by_cosine + cosine * by_sine
        best, strongest = 0, -1.0
        for k in range(len(sums)):
            strength = (sums[k, 0] ** 2 + sums[k, 1] ** 2) * (1.0 - 1e-4 * abs(k - _SIDES))
            if strength > strongest:
                best, strongest = k, strength
        side, phase = (best - _SIDES) * pace, math.atan2(sums[best, 1], sums[best, 0]) / TURN / counts

        spread = np.inf
        for attempt in range(4):
            total = sum_d = sum_dd = sum_m = sum_dm = missed = 0.0
            for i in range(first, end, 1 if attempt == 3 else 8):
                d = polar.flat[i]
                sine = side / d
                ticks = (polar.turns[i] - phase - sine * (1.0 + sine * sine / 6) / TURN) * counts
                miss = (ticks - np.floor(ticks + 0.5)) / counts * TURN * d
                if abs(miss) * counts < 0.2 * TURN * d or abs(miss) < 0.8:
                    hits += attempt == 3
                    weight = _weight(abs(miss), spread)
                    total, sum_d, sum_dd = total + weight, sum_d + weight * d, sum_dd + weight * d * d
                    sum_m, sum_dm = sum_m + weight * miss, sum_dm + weight * d * miss
                    missed += weight * abs(miss)
            total = total * (1.0 + 1e-9) + 1e-9
            turn = (total * sum_dm - sum_d * sum_m) / max(total * sum_dd - sum_d * sum_d, 1e-9)
            side, phase = side + (sum_m - turn * sum_d) / total, phase + turn / TURN
            spread = max(2.0 * missed / total, 0.6)
        lasers[ring, SIDE], lasers[ring, PHASE] = side, phase
    return hits / len(polar.z)


@kernel
def _fit_starts(polar: _Polar, starts: Array, spacing: float, lasers: Array) -> float:
    """Find the phase of each laser's ranges on steps of `spacing`. Returns how well they keep it, 0 to 1."""
    kept = 0.0
    for ring in range(len(starts) - 1):
        level, rise = cosine_sine(lasers[ring, ELEVATION])
        sum_cosine = sum_sine = 0.0
        for i in range(starts[ring], starts[ring + 1]):
            along = (
                _ahead(polar.flat[i], lasers[ring, SIDE]) * level + (polar.z[i] - lasers[ring, HEIGHT]) * rise
            )
            cosine, sine = cosine_sine(along / spacing)
            sum_cosine, sum_sine = sum_cosine + cosine, sum_sine + sine
        lasers[ring, START] = math.atan2(sum_sine, sum_cosine) / TURN * spacing
        kept += math.hypot(sum_cosine, sum_sine)
    return kept / starts[-1]
