"""A lidar's calibration, and its driver's arithmetic from a laser, a tick and a range to a position.

A driver rounds to float32 at some steps and not at others. Repeating those roundings gives its very floats.
"""

from dataclasses import dataclass, replace
from enum import IntFlag
from typing import NamedTuple, Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import packing
from o3d_nir.codecs.scan.forms import from_ranks, ranks
from o3d_nir.kernels.angles import TURN, cosine_sine
from o3d_nir.kernels.jit import kernel

MAX_LASERS, MAX_COUNTS, MAX_RANGE, MAX_NUDGE, MAX_REAL = 512, 1 << 26, 1 << 32, 255, 2.0**30

LEVEL, RISE, PHASE, SIDE, HEIGHT, START = BEAM = range(6)
"""A beam's cosine and sine of elevation, azimuth at tick 0, offsets, and distance at range 0."""

NUDGE = 2.0**-23
"""In radians, for an angle that is not rounded to float32."""

_TIES = (0.4375, 0.46875, 0.484375)


class Arithmetic(IntFlag):
    """The first six name what is rounded to float32. The others change the order of the operations."""

    DISTANCE = 1
    ROTOR = 2
    SUM = 4
    ANGLE = 8
    SINES = 16
    PRODUCTS = 32
    DIRECTION_FIRST = 64
    ADDITION_THEOREM = 128


class Shots(NamedTuple):
    """(n,) int64 each. A nudge moves the angle by so many float32s, where the lidar does not explain it."""

    lasers: Array
    ticks: Array
    ranges: Array
    nudges: Array

    def take(self, rows: Array | slice) -> Shots:
        return Shots(*(column[rows] for column in self))


@dataclass(frozen=True, eq=False)
class Lidar:
    """`beams` is (lasers, 6) float64 in firing order, and `leads` the int64 ticks that each is ahead by.

    The rotor has `counts` ticks in a turn. `tick` and the phases are in a unit of `radians`, so that a driver
    may add in degrees. Ranges are `step` apart.
    """

    beams: Array
    leads: Array
    counts: int
    tick: float
    radians: float
    step: float
    arithmetic: Arithmetic

    def rounded(self, values: Array, when: Arithmetic) -> Array:
        return single(values) if when in self.arithmetic else values

    def distances(self, shots: Shots) -> Array:
        return self.rounded(shots.ranges * self.step + self.beams[shots.lasers, START], Arithmetic.DISTANCE)

    def rotor(self, shots: Shots) -> Array:
        return self.rounded(
            (shots.ticks + self.leads[shots.lasers]) % self.counts * self.tick, Arithmetic.ROTOR
        )

    def angles(self, shots: Shots) -> Array:
        """The azimuths in radians."""
        total = self.rounded(self.rotor(shots) + self.beams[shots.lasers, PHASE], Arithmetic.SUM)
        return self._nudged(total * self.radians, shots.nudges)

    def headings(self, shots: Shots) -> Array:
        """(2, n): the azimuths' cosines and sines."""
        if Arithmetic.ADDITION_THEOREM not in self.arithmetic:
            return self._sines(self.angles(shots))
        c, s = self._sines(self._nudged(self.rotor(shots) * self.radians, shots.nudges))
        by_c, by_s = self._sines(self.beams[:, PHASE] * self.radians)[:, shots.lasers]
        cosines = self._product(c, by_c) - self._product(s, by_s)
        sines = self._product(s, by_c) + self._product(c, by_s)
        return self.rounded(np.stack([cosines, sines]), Arithmetic.SINES)

    def points(self, shots: Shots) -> Array:
        """(3, n) float64 in the lidar's own frame."""
        level, rise, side, height = (self.beams[shots.lasers, k] for k in (LEVEL, RISE, SIDE, HEIGHT))
        distances, (c, s) = self.distances(shots), self.headings(shots)
        if Arithmetic.DIRECTION_FIRST in self.arithmetic:
            x, y = distances * self._product(level, c), distances * self._product(level, s)
        else:
            flat = self._product(distances, level)
            x, y = flat * c, flat * s
        return np.stack([x - side * s, y + side * c, distances * rise + height])

    def ties(self, shots: Shots) -> Array:
        """(2, n) from -3 to 3: how nearly each cosine and sine rounds the other way, as a C library's may."""
        if Arithmetic.SINES not in self.arithmetic or Arithmetic.ADDITION_THEOREM in self.arithmetic:
            return np.zeros((2, len(shots.lasers)))
        exact = replace(self, arithmetic=self.arithmetic & ~Arithmetic.SINES).headings(shots)
        errors = np.ldexp(exact - single(exact), 24 - np.frexp(exact)[1])
        return np.asarray(np.sign(errors) * np.searchsorted(_TIES, np.abs(errors)))

    def _product(self, first: Array, second: Array) -> Array:
        return self.rounded(first * second, Arithmetic.PRODUCTS)

    def _nudged(self, angles: Array, nudges: Array) -> Array:
        if Arithmetic.ANGLE not in self.arithmetic:
            return np.asarray(angles + nudges * NUDGE)
        return from_ranks(ranks(angles.astype(np.float32)) + nudges, np.dtype(np.float32)).astype(np.float64)

    def _sines(self, angles: Array) -> Array:
        found = np.empty((2, len(angles)))
        _cosines_and_sines(angles, found)
        return self.rounded(found, Arithmetic.SINES)

    def to_bytes(self) -> bytes:
        head = wire.uint(len(self.beams), self.counts, self.arithmetic)
        units = wire.double(self.tick, self.radians, self.step)
        return head + units + packing.pack(self.leads) + b"".join(map(pack_reals, self.beams.T))

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        lasers, counts = reader.uint(MAX_LASERS, least=1), reader.uint(MAX_COUNTS, least=1)
        arithmetic, tick, radians, step = Arithmetic(reader.uint(255)), *(reader.double() for _ in range(3))
        wire.require(
            0 < tick <= 360 and 0 < radians <= 1 and 0 < step <= MAX_REAL, "its lidar has no valid steps"
        )
        leads = packing.unpack(reader, lasers)
        wire.require(leads.min() >= 0 and leads.max() < counts, "a laser is out of range")
        beams = np.stack([unpack_reals(reader, lasers) for _ in BEAM], axis=1)
        return cls(beams, leads, counts, tick, radians, step, arithmetic)


def single(values: Array) -> Array:
    """float64 rounded to float32's precision."""
    return values.astype(np.float32).astype(np.float64)


def pack_reals(values: Array) -> bytes:
    """float64 with their bytes reversed, so that short mantissas make small numbers."""
    return packing.pack((values.ravel() + 0.0).astype(">f8").view("<i8").astype(np.int64))


def unpack_reals(reader: wire.Reader, count: int) -> Array:
    values = packing.unpack(reader, count).astype("<i8").view(">f8").astype(np.float64)
    wire.require((np.abs(values) <= MAX_REAL).all(), "a lidar's calibration is out of range")
    return values


@kernel
def _cosines_and_sines(angles: Array, found: Array) -> None:
    for i in range(len(angles)):
        found[0, i], found[1, i] = cosine_sine(angles[i] / TURN)
