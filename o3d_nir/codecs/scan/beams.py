"""Positions as a spinning lidar measures them: a ring, a step of the rotor, and a range.

Each ring's laser sits beside and above the axis, and points at a fixed elevation. Its rotor and its range
both count in whole steps, so where the data is raw these three numbers give a point to within its rounding.
What they miss is coded here. Lengths are in units of the positions' integers, and angles in turns.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import packing
from o3d_nir.entropy.arithmetic import Coder, is_spent, is_writing
from o3d_nir.entropy.mixing import Mixer, code_mixed, logarithm, scramble
from o3d_nir.kernels.angles import TURN, azimuth, cosine_sine
from o3d_nir.kernels.jit import inline, kernel

REACH = 1 << 36
"""No coordinate, step, range or number in a laser's row is larger in size."""

MAX_COUNTS, MAX_FOLLOW, MAX_PRECISION, MAX_SPACING = 1 << 20, 16, 36, 2.0**24

PHASE, ELEVATION, SIDE, HEIGHT, START = range(5)
"""A laser: its azimuth at the rotor's 0, its elevation, its offsets, and the range at a count of 0."""

_LENGTH_UNIT = 32


@dataclass(frozen=True, eq=False)
class Sensor:
    """`starts` is each ring's first row, and then the end. `lasers` is (rings, 5) int64.

    The lasers' angles are in 2**-`precision` turns, and their lengths in 1/32. The rotor has `counts` steps a
    turn, negative if clockwise, and ranges are `spacing` apart. Each beam turns towards its last point by
    `follow` sixteenths, which suits data that is not raw.
    """

    starts: Array
    lasers: Array
    precision: int
    counts: int
    spacing: float
    follow: int

    @staticmethod
    def units(precision: int) -> Array:
        return np.array([2.0**-precision] * 2 + [1 / _LENGTH_UNIT] * 3)

    def bearings(self, steps: Array) -> Array:
        """The rotor's count at each row, from the steps to each. It restarts within a turn at each ring."""
        counts = np.cumsum(steps % abs(self.counts) - (steps < 0) * abs(self.counts))
        first = counts[self.starts[:-1]]
        turns = (first - first[0] + abs(self.counts) // 2) // abs(self.counts)
        return counts - (turns * abs(self.counts)).repeat(np.diff(self.starts))

    def walk(self, coder: Coder, rays: Rays) -> None:
        """Write what the rays miss of the points, filling in the rays. Or read it, filling in the points."""
        wire.require(
            all(-REACH <= series.min() <= series.max() <= REACH for series in (rays.steps, rays.ranges)),
            "a lidar's step or range is too long",
        )
        lasers = self.lasers * self.units(self.precision)
        rotor = _Rotor(float(self.counts), self.spacing, self.follow / 16)
        mixer, scratch = Mixer.start(3 if self.follow else 1, 1 << 13, False), np.zeros((1, 3), np.int64)
        _walk(coder, mixer, rotor, lasers, self.starts, rays, scratch)
        wire.require(not is_spent(coder), "a lidar's points end too early")

    def to_bytes(self) -> bytes:
        head = wire.uint(len(self.lasers), self.precision, self.follow) + wire.sint(self.counts)
        lists = (np.diff(self.starts), *packing.folded(self.lasers).T)
        return head + wire.double(self.spacing) + b"".join(map(packing.pack, lists))

    @classmethod
    def read(cls, reader: wire.Reader, rows: int) -> Self:
        rings, precision, follow = (
            reader.uint(rows, least=1),
            reader.uint(MAX_PRECISION),
            reader.uint(MAX_FOLLOW),
        )
        counts, spacing, sizes = reader.sint(MAX_COUNTS), reader.double(), packing.unpack(reader, rings)
        wire.require(counts and 1 <= spacing <= MAX_SPACING, "its lidar has no valid steps")
        wire.require(sizes.min() > 0 and sizes.max() <= rows == sizes.sum(), "its rings do not hold its rows")
        lasers = np.stack([packing.unpack(reader, rings) for _ in range(5)], axis=1)
        wire.require(lasers.min() >= 0 and lasers.max() <= 2 * REACH, "a laser is out of range")
        return cls(
            np.append(0, np.cumsum(sizes)), packing.unfolded(lasers), precision, counts, spacing, follow
        )


class Rays(NamedTuple):
    """(rows,) int64 each, and `points` (rows, 3). The writer may move a point `slack` onto its ray."""

    steps: Array
    ranges: Array
    points: Array
    slack: float = 0.0


class _Rotor(NamedTuple):
    counts: float
    spacing: float
    follow: float


@inline
def _bounded(value: float) -> float:
    return min(max(value, -float(REACH)), float(REACH))


@inline
def _code_miss(
    coder: Coder, mixer: Mixer, state: Array, axis: int, jump: int, guess: float, value: int
) -> int:
    """One coordinate, given a `guess`. `state` holds the size of each axis' recent misses."""
    guess = _bounded(guess)
    nearest = int(np.floor(guess + 0.5))
    sign = -1 if guess < nearest else 1
    margin = logarithm(int(512.0 - 1024.0 * abs(guess - nearest)) + 1) >> 7
    recent = state[0, axis]
    mixer.slots[0] = scramble(axis + 4 * margin, recent >> 7)
    if len(mixer.slots) > 1:
        mixer.slots[1] = scramble(axis + 4 * jump, recent >> 7)
        mixer.slots[2] = scramble(axis + 4 * (margin >> 2), recent >> 5)
    miss = sign * code_mixed(coder, mixer, state[:0], recent + 64 >> 8, 1, sign * (value - nearest))
    state[0, axis] = 7 * recent + logarithm(abs(miss) + 1) >> 3
    return min(max(nearest + miss, -REACH), REACH)


@kernel
def _walk(
    coder: Coder, mixer: Mixer, rotor: _Rotor, lasers: Array, starts: Array, rays: Rays, state: Array
) -> None:
    steps, ranges, points, slack = rays
    whole, count = int(abs(rotor.counts)), 0
    for ring in range(len(lasers)):
        phase, side, height, start = (
            lasers[ring, PHASE],
            lasers[ring, SIDE],
            lasers[ring, HEIGHT],
            lasers[ring, START],
        )
        level, rise = cosine_sine(lasers[ring, ELEVATION])
        last_range, lift = 0, 0.0
        for i in range(starts[ring], starts[ring + 1]):
            if i & 1023 == 0 and is_spent(coder):
                return
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            if is_writing(coder):
                flat = math.sqrt(max(float(x) * x + float(y) * y - side * side, 0.0))
                turns = azimuth(x * flat + y * side, y * flat - x * side) - phase
                step = (int(np.floor(turns * rotor.counts + 0.5)) - count) % whole
                steps[i] = step - whole if step > whole - whole // 64 - 1 else step
                ranges[i] = int(np.floor(_bounded((flat / max(level, 0.01) - start) / rotor.spacing) + 0.5))
            count = (count + steps[i]) % whole
            distance = _bounded(start + ranges[i] * rotor.spacing)
            flat = distance * level
            cosine, sine = cosine_sine(phase + count / rotor.counts)
            guess_x, guess_y = flat * cosine - side * sine, flat * sine + side * cosine
            guess_z = height + distance * rise + flat * lift
            if slack > 0.0:
                near_x, near_y, near_z = (
                    np.floor(guess_x + 0.5),
                    np.floor(guess_y + 0.5),
                    np.floor(guess_z + 0.5),
                )
                if (near_x - x) ** 2 + (near_y - y) ** 2 + (near_z - z) ** 2 <= slack * slack:
                    x, y, z = int(near_x), int(near_y), int(near_z)

            jump = logarithm(abs(ranges[i] - last_range) + 1) >> 8
            last_range = ranges[i]
            # The axis across the beam goes first: the range then leaves the other little freedom.
            if abs(cosine) > abs(sine):
                y = _code_miss(coder, mixer, state, 0, jump, guess_y, y)
                slide = (y - guess_y) * sine / cosine if rotor.follow else 0.0
                x = _code_miss(coder, mixer, state, 1, jump, guess_x - slide, x)
            else:
                x = _code_miss(coder, mixer, state, 0, jump, guess_x, x)
                slide = (x - guess_x) * cosine / sine if rotor.follow else 0.0
                y = _code_miss(coder, mixer, state, 1, jump, guess_y - slide, y)
            z = _code_miss(coder, mixer, state, 2, jump, guess_z, z)
            points[i, 0], points[i, 1], points[i, 2] = x, y, z
            if rotor.follow and flat >= 1.0:
                aside = ((y - guess_y) * cosine - (x - guess_x) * sine) / flat
                phase += rotor.follow * min(max(aside, -1.0), 1.0) / TURN
                lift += rotor.follow * min(max((z - guess_z) / flat, -1.0), 1.0)
