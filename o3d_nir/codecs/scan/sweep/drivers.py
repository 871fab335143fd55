"""Finds the arithmetic by which a driver made its floats, by trying what drivers do on a sample of them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.forms import from_ranks, ranks
from o3d_nir.codecs.scan.sweep import robust
from o3d_nir.codecs.scan.sweep.lidar import HEIGHT, LEVEL, PHASE, RISE, SIDE, Arithmetic, Lidar, Shots, single
from o3d_nir.kernels.angles import TURN

_GLANCE, _TRIAL, _ROWS_A_LASER = 192, 2048, 300
_FINALISTS = 8
_EXACT = 3e-8
"""About the angle by which rounding alone turns a float32 point."""

_MOST_CORRELATED_COUNTS = 1 << 19
_DEGREE = math.pi / 180
_SINGLE = np.dtype(np.float32)
_A = Arithmetic
_ADDED = _A.ADDITION_THEOREM | _A.ROTOR | _A.ANGLE | _A.SINES | _A.PRODUCTS
_IN_RADIANS = (_A.ANGLE, _A.ROTOR, _A.ROTOR | _A.ANGLE, _ADDED)
_IN_DEGREES = (_A.SUM, _A.SUM | _A.ANGLE, _A.ROTOR | _A.SUM, _A.ROTOR | _A.SUM | _A.ANGLE)
_PRODUCTS = (
    _A(0),
    _A.SINES,
    _A.PRODUCTS,
    _A.SINES | _A.PRODUCTS,
    _A.DIRECTION_FIRST | _A.PRODUCTS,
    _A.DIRECTION_FIRST | _A.SINES | _A.PRODUCTS,
)


class Driver(NamedTuple):
    """A `lidar` whose azimuth is `sign` times the measured one, plus so many `quarters` of a turn."""

    lidar: Lidar
    sign: int = 1
    quarters: int = 0

    @property
    def axes(self) -> Array:
        """(3, 3): from the driver's frame to the one that was measured in."""
        c, s = ((1, 0), (0, 1), (-1, 0), (0, -1))[self.quarters % 4]
        return np.array([[c, s, 0], [-s * self.sign, c * self.sign, 0], [0, 0, 1]], np.float64)


@dataclass(frozen=True, eq=False)
class _Sample:
    """Rows in the measured frame: (3, n) float32 values as float64, and their shots."""

    points: Array
    shots: Shots

    def every(self, stride: int) -> _Sample:
        return _Sample(self.points[:, ::stride], self.shots.take(slice(None, None, stride)))

    def seen_by(self, driver: Driver) -> _Sample:
        return _Sample(driver.axes.T @ self.points, self.shots._replace(ticks=driver.sign * self.shots.ticks))

    @cached_property
    def flat(self) -> Array:
        return np.maximum(np.hypot(self.points[0], self.points[1]), 1e-30)

    def turns(self, lidar: Lidar) -> Array:
        """By what angle each point lies ahead of its beam."""
        (x, y, _), (c, s) = self.points, lidar.headings(self.shots)
        return np.asarray((y * c - x * s - lidar.beams[self.shots.lasers, SIDE]) / self.flat)

    def costs(self, lidar: Lidar) -> Array:
        return miss_bits(self.points, lidar.points(self.shots))


def find(lidar: Lidar, points: Array, shots: Shots) -> Driver:
    """From a `lidar` that computes in doubles, and (3, n) float32 `points` in its frame."""
    rows = robust.thinned(shots.lasers, _ROWS_A_LASER)
    sample = _Sample(points[:, rows], shots.take(rows))
    glance = sample.every(len(rows) // _GLANCE + 1)

    trial = sample.every(len(rows) // _TRIAL + 1)

    def blur(driver: Driver, seen: _Sample = glance) -> float:
        return float(np.minimum(np.abs(seen.seen_by(driver).turns(driver.lidar)), 1e-6).mean())

    best = Driver(lidar)
    if _EXACT < blur(best) < 9e-7:
        for driver in sorted([best, *_angle_drivers(lidar, sample)], key=blur)[:_FINALISTS]:
            aimed = driver._replace(lidar=_aimed(driver.lidar, sample.seen_by(driver)))
            if blur(best := min(best, aimed, key=partial(blur, seen=trial)), trial) < _EXACT:
                break
    sample = sample.seen_by(best)
    trial = trial.seen_by(best)
    lidar = min(_product_lidars(best.lidar, sample), key=lambda one: trial.costs(one).sum())
    return best._replace(lidar=_polished(lidar, sample))


def miss_bits(points: Array, guesses: Array) -> Array:
    """(3, n): about what each coordinate costs."""
    with np.errstate(all="ignore"):
        misses = np.abs(ranks(points.astype(_SINGLE)) - ranks(guesses.astype(_SINGLE)))
    return np.asarray(np.log2(1 + 3.0 * np.minimum(misses, 64)))


def nudges(lidar: Lidar, points: Array, shots: Shots) -> Array:
    """For each row, the change of its float32 angle that explains its x and y best."""
    found = np.zeros(len(shots.lasers), np.int64)
    if _A.ANGLE not in lidar.arithmetic:
        return found
    costs = miss_bits(points[:2], lidar.points(shots)[:2]).sum(axis=0)
    rows = np.flatnonzero(costs)
    missed, least = shots.take(rows), costs[rows]
    for nudge in (1, -1, 2, -2):
        guesses = lidar.points(missed._replace(nudges=missed.nudges + nudge))
        own = miss_bits(points[:2, rows], guesses[:2]).sum(axis=0) + abs(nudge)
        found[rows[own < least]], least = nudge, np.minimum(own, least)
    # Nudges that only trade one miss for another are not worth their own series.
    explained = np.count_nonzero(least[found[rows] != 0] == np.abs(found[found != 0]))
    return found * (explained > 0.6 * np.count_nonzero(found))


def _units(counts: int) -> Iterator[tuple[float, float, tuple[Arithmetic, ...]]]:
    """A tick and its unit in radians, each a double or a float32, with the roundings that suit."""
    for tick in dict.fromkeys([TURN / counts, _single(TURN / counts)]):
        yield tick, 1.0, _IN_RADIANS
    for tick in dict.fromkeys([360 / counts, _single(360 / counts)]):
        yield tick, _DEGREE, (*_IN_DEGREES, _ADDED)
        yield tick, _single(_DEGREE), _IN_DEGREES[1::2]
    yield _single(360 / counts) * _DEGREE, 1.0, _IN_RADIANS


def _angle_drivers(lidar: Lidar, sample: _Sample) -> Iterator[Driver]:
    """A driver adds a laser's offset to the rotor's count, as whole ticks or else as an angle."""
    counts, turns, offsets = lidar.counts, sample.turns(lidar).clip(-1e-6, 1e-6), _offsets(lidar)
    middle = offsets[0] + np.median(robust.wrapped(offsets - offsets[0], TURN))
    for sign, (tick, radians, roundings) in product((1, -1), _units(counts)):
        driver = partial(_recounted, lidar, tick, radians, sign)
        for quarters, arithmetic in product(range(4), roundings):
            if _A.ROTOR not in arithmetic or _A.SUM in arithmetic:
                yield driver(
                    quarters, np.rint((sign * offsets + quarters * TURN / 4) / lidar.tick), arithmetic
                )
            if _A.ROTOR not in arithmetic:
                yield driver(quarters, round((sign * middle + quarters * TURN / 4) / lidar.tick), arithmetic)
        if counts <= _MOST_CORRELATED_COUNTS:
            errors = single(np.arange(counts) * tick) * radians - np.arange(counts) * lidar.tick
            for lead in _rotor_zeros(sign * sample.shots.ticks % counts, sign * turns, errors):
                quarters = round((lead * lidar.tick - sign * middle) * 4 / TURN)
                yield from (driver(quarters, lead, one) for one in roundings if _A.ROTOR in one)


def _offsets(lidar: Lidar) -> Array:
    return np.asarray(lidar.leads * lidar.tick + lidar.beams[:, PHASE])


def _recounted(
    lidar: Lidar,
    tick: float,
    radians: float,
    sign: int,
    quarters: int,
    leads: Array | int,
    arithmetic: Arithmetic,
) -> Driver:
    """The same beams, as a driver would have them that counts from other `leads`, in other units and axes."""
    phases = robust.wrapped(sign * _offsets(lidar) + quarters * TURN / 4 - leads * lidar.tick, TURN)
    beams = lidar.beams.copy()
    beams[:, SIDE] *= sign
    # A tick that is itself rounded has moved the measured phases by its error over half a turn.
    drift = (tick * radians - lidar.tick) * lidar.counts / 2
    beams[:, PHASE] = (
        (phases - drift) / radians if np.sort(np.abs(phases))[len(phases) * 7 // 8] > 5e-7 else 0
    )
    whole = (np.zeros(len(beams)) + leads).astype(np.int64) % lidar.counts
    return Driver(Lidar(beams, whole, lidar.counts, tick, radians, lidar.step, arithmetic), sign, quarters)


def _rotor_zeros(ticks: Array, turns: Array, errors: Array) -> list[int]:
    """The leads at which the `errors` of a table of angles best match the `turns` that were seen."""
    seen = np.fft.rfft(np.bincount(ticks, turns - turns.mean(), len(errors)))
    likeness = np.fft.irfft(seen.conj() * np.fft.rfft(errors), len(errors))
    return [int(lead) for lead in np.argpartition(-likeness, 2)[:3]]


def _aimed(lidar: Lidar, sample: _Sample) -> Lidar:
    """With the phases that suit its own roundings.

    A float32 angle makes a staircase of a phase's effect, so that is searched in steps that halve.
    """
    if not lidar.beams[:, PHASE].any():
        return lidar
    turns = sample.turns(lidar)
    bias = robust.means(turns, robust.trust(turns, 2e-6), sample.shots.lasers, len(lidar.beams))
    lidar = _with(lidar, PHASE, lidar.beams[:, PHASE] + bias / lidar.radians)
    if not lidar.arithmetic & (_A.ANGLE | _A.SUM):
        return lidar
    search = _Search(lidar, sample, lambda own: np.minimum(np.abs(sample.turns(own)), 1e-6))
    for halvings, sign in product(range(6), (1, -1)):
        search.attempt(
            PHASE, single(search.lidar.beams[:, PHASE] + sign * 2.0 ** (-24 - halvings) / lidar.radians)
        )
    return search.lidar


class _Search:
    """Keeps for each laser the values under which its rows cost least."""

    def __init__(self, lidar: Lidar, sample: _Sample, costs: Callable[[Lidar], Array]) -> None:
        self._costs = lambda own: np.bincount(sample.shots.lasers, costs(own), len(own.beams))
        self.lidar, self._least = lidar, self._costs(lidar)

    def attempt(self, column: int, values: Array, margin: float = 0.0) -> None:
        own = self._costs(_with(self.lidar, column, values))
        kept = np.where(own < self._least + margin, values, self.lidar.beams[:, column])
        self.lidar, self._least = _with(self.lidar, column, kept), np.minimum(own, self._least)


def _product_lidars(lidar: Lidar, sample: _Sample) -> Iterator[Lidar]:
    lasers, count = sample.shots.lasers, len(lidar.beams)
    ahead = np.sqrt(np.maximum(sample.flat**2 - lidar.beams[lasers, SIDE] ** 2, 0))
    lengths = {LEVEL: ahead, RISE: sample.points[2] - lidar.beams[lasers, HEIGHT]}
    steps = {(lidar.step, _A(0)): 0, (lidar.step, _A.DISTANCE): 0, (_single(lidar.step), _A.DISTANCE): 0}
    for step, rounding in steps:
        own = replace(lidar, step=step, arithmetic=lidar.arithmetic | rounding)
        distances = np.maximum(own.distances(sample.shots), step)
        for column, length in lengths.items():
            errors = length / distances - lidar.beams[lasers, column]
            bias = robust.means(errors, robust.trust(errors, 1e-6) * distances, lasers, count)
            own = _with(own, column, lidar.beams[:, column] + bias)
        narrow = _with(_with(own, LEVEL, single(own.beams[:, LEVEL])), RISE, single(own.beams[:, RISE]))
        for one, products in product((narrow, own), _PRODUCTS):
            yield replace(one, arithmetic=one.arithmetic | products)


def _polished(lidar: Lidar, sample: _Sample) -> Lidar:
    """Each laser takes a float32 next to its measured numbers, where that fits as well or better."""
    search = _Search(lidar, sample, lambda own: sample.costs(own).sum(axis=0))
    for column in (LEVEL, RISE, PHASE)[: 2 + bool(lidar.beams[:, PHASE].any())]:
        nearest = ranks(lidar.beams[:, column].astype(_SINGLE))
        for change in (0, 1, -1):
            search.attempt(column, from_ranks(nearest + change, _SINGLE), 1e-9 * (not change))
    return search.lidar


def _with(lidar: Lidar, column: int, values: Array) -> Lidar:
    beams = lidar.beams.copy()
    beams[:, column] = values
    return replace(lidar, beams=beams)


def _single(value: float) -> float:
    return float(np.float32(value))
