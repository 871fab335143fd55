"""Measures each laser's beam, and each row's tick and range, from points in the lidar's own frame."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.sweep import lattices, robust
from o3d_nir.codecs.scan.sweep.lidar import MAX_COUNTS, MAX_RANGE, Arithmetic, Lidar, Shots
from o3d_nir.kernels.angles import TURN

_ROWS_A_LASER = 400
_WIDEST_SIDE = 0.05


class Rotor(NamedTuple):
    """Each laser's azimuth at tick 0 and its side. The azimuths keep to `counts` only if `ticking`."""

    counts: int
    ticking: bool
    phases: Array
    sides: Array


@dataclass(frozen=True, eq=False)
class Cones:
    """(3, n) `points` of `count` lasers, and for each row its laser and how far off it may be."""

    points: Array
    noise: Array
    lasers: Array
    count: int

    @cached_property
    def sample(self) -> Cones:
        rows = robust.thinned(self.lasers, _ROWS_A_LASER)
        return Cones(self.points[:, rows], self.noise[rows], self.lasers[rows], self.count)

    @cached_property
    def flat(self) -> Array:
        return np.maximum(np.sqrt(self.points[0] ** 2 + self.points[1] ** 2), self.noise)

    @cached_property
    def azimuths(self) -> Array:
        return np.asarray(np.arctan2(self.points[1], self.points[0]))

    @cached_property
    def angle_noise(self) -> Array:
        """A float32 angle is itself a few times coarser than the coordinates that are made from it."""
        return np.asarray(self.noise / self.flat + 2e-7)

    def aims(self, sides: Array) -> Array:
        """The beams' own azimuths, if they pass the axis at these distances."""
        if not sides.any():
            return self.azimuths
        return np.asarray(self.azimuths - np.arcsin((sides[self.lasers] / self.flat).clip(-1, 1)))

    def ahead(self, sides: Array) -> Array:
        """The distances along the beams' shadows."""
        return np.sqrt(np.maximum(self.flat**2 - sides[self.lasers] ** 2, self.noise**2))

    def slopes(self, sides: Array) -> tuple[Array, Array]:
        """Each beam's tangent of elevation, and its height at the axis."""
        ahead = self.ahead(sides)
        return robust.lines(1 / ahead, self.points[2] / ahead, self.noise / ahead, self.lasers, self.count)

    def misfits(self, sides: Array) -> Array:
        """How far each point lies above the best cone for its laser."""
        slopes, heights = self.slopes(sides)
        return np.asarray(self.points[2] - heights[self.lasers] - slopes[self.lasers] * self.ahead(sides))

    def with_measured_noise(self, sides: Array) -> Cones:
        """The points may have been rounded more than their type shows, or moved."""
        errors = self.sample.misfits(sides)
        excess = robust.typical(errors / self.sample.noise) > 1
        return replace(self, noise=self.noise + 3 * robust.typical(errors)) if excess else self


def find_rotor(cones: Cones, drifting: bool) -> Rotor:
    """Azimuths that are `drifting` keep to the ticks only from one pulse to the next."""
    noise, zeros = cones.angle_noise, np.zeros(cones.count)
    first, second = robust.lagged(cones.lasers, 1)
    steps = robust.wrapped(cones.azimuths[second] - cones.azimuths[first], TURN)
    jumps, blur = 1 / cones.flat[second] - 1 / cones.flat[first], noise[first] + noise[second]
    sides = zeros
    if counts := lattices.counts_of_steps(steps, blur + np.abs(jumps) * _WIDEST_SIDE / 8, drifting):
        sides = zeros if drifting else _sides(cones, first, steps, jumps, TURN / counts)
    if not drifting:
        counts = lattices.counts_of_azimuths(cones.aims(sides), noise, cones.lasers, counts)
    if not counts:
        fine = int(np.clip(2 ** np.floor(np.log2(TURN / np.median(noise))), 4, MAX_COUNTS))
        return Rotor(fine, False, zeros, zeros)
    return settled(Rotor(counts, True, zeros, sides), cones)


def settled(rotor: Rotor, cones: Cones) -> Rotor:
    """With the phases and sides at which the azimuths fall on its ticks."""
    sample, tick, sides = cones.sample, TURN / rotor.counts, rotor.sides
    noise = sample.angle_noise
    phases = lattices.phases(sample.aims(sides), tick, noise, sample.lasers, cones.count)
    for _ in range(3):
        errors = robust.wrapped(sample.aims(sides) - phases[sample.lasers], tick)
        turns, shifts = robust.lines(1 / sample.flat, errors, noise, sample.lasers, cones.count)
        phases, sides = phases + turns, sides + shifts
        if not shifts.any():
            break
    return rotor._replace(phases=phases, sides=sides)


def measure(cones: Cones, rotor: Rotor) -> tuple[Lidar, Shots, bool]:
    """A lidar in doubles, with no leads, its shots, and whether its ranges keep to steps."""
    sample, count, tick = cones.sample, cones.count, TURN / rotor.counts
    slopes, heights = sample.slopes(rotor.sides)
    level = 1 / np.sqrt(1 + slopes**2)

    def distances(own: Cones) -> Array:
        climbs = (own.points[2] - heights[own.lasers]) * slopes[own.lasers]
        return np.asarray((own.ahead(rotor.sides) + climbs) * level[own.lasers])

    lengths, starts = distances(sample), np.zeros(count)
    if step := lattices.range_step(lengths, 2 * sample.noise, sample.lasers):
        starts = lattices.phases(lengths, step, sample.noise, sample.lasers, count)
        errors = robust.wrapped(lengths - starts[sample.lasers], step)
        starts += robust.levels(errors, sample.noise, sample.lasers, count)
        starts *= robust.typical(starts[sample.lasers] / sample.noise) > 2
    spacing = step or float(2 ** np.floor(np.log2(2 * np.median(cones.noise))))
    ranges = np.rint((distances(cones) - starts[cones.lasers]) / spacing).clip(0, MAX_RANGE // 2)
    ticks = np.rint((cones.aims(rotor.sides) - rotor.phases[cones.lasers]) / tick)
    beams = np.stack([level, slopes * level, rotor.phases, rotor.sides, heights, starts], axis=1)
    lidar = Lidar(beams, np.zeros(count, np.int64), rotor.counts, tick, 1.0, spacing, Arithmetic(0))
    shots = Shots(
        cones.lasers, ticks.astype(np.int64), ranges.astype(np.int64), np.zeros(len(ticks), np.int64)
    )
    return lidar, shots, bool(step)


def _sides(cones: Cones, rows: Array, steps: Array, jumps: Array, tick: float) -> Array:
    """From parallax: a beam beside the axis seems to turn by its side times the `jumps` of 1 / distance.

    Small jumps go first, since large ones may turn it by several ticks.
    """
    lasers, noise, sides = cones.lasers[rows], 2 * cones.angle_noise[rows], np.zeros(cones.count)
    plain = robust.wrapped(steps, tick)
    if robust.typical((plain / noise)[np.abs(jumps) > np.quantile(np.abs(jumps), 0.9)]) < 1:
        return sides
    for longest in tick / 2 / _WIDEST_SIDE * 4.0 ** np.arange(6):
        errors = robust.wrapped(steps - sides[lasers] * jumps, tick)
        weights = (np.abs(jumps) < longest) * robust.trust(errors, tick / 4) / noise**2
        pulls = np.bincount(lasers, weights * jumps * errors, cones.count)
        sides = sides + pulls / (np.bincount(lasers, weights * jumps**2, cones.count) + 1 / _WIDEST_SIDE**2)
    left = robust.wrapped(steps - sides[lasers] * jumps, tick)
    return sides * (robust.rough_bits(left / noise) < robust.rough_bits(plain / noise) - 0.05)
