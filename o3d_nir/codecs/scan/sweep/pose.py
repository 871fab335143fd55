"""Where a lidar stood in the cloud's frame, and how it moved during the sweep."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import packing
from o3d_nir.codecs.scan.sweep.lidar import pack_reals, unpack_reals

MAX_DEGREE = 6
SHAKE_UNITS = np.repeat([2.0**-25, 2.0**-22], 3)


@dataclass(frozen=True, eq=False)
class Pose:
    """A point p of the lidar's frame lies at `rotation` (turned(w, p) + t) + `origin`.

    `motion` is (degree, 6): the coefficients of time, time squared and so on in w, and then in t. Time runs
    from -1 to 1, with the firings or else with the rotor, and each laser is `lag` later than the one
    before. `shakes` is (firings, 6) int64 that each firing adds to w and t, or has no rows.
    """

    rotation: Array = field(default_factory=lambda: np.eye(3))
    origin: Array = field(default_factory=lambda: np.zeros(3))
    motion: Array = field(default_factory=lambda: np.zeros((0, 6)))
    by_firing: bool = False
    lag: float = 0.0
    shakes: Array = field(default_factory=lambda: np.zeros((0, 6), np.int64))

    def twists(self, times: Array) -> Array:
        """(6, n): w and t at each time."""
        total = np.zeros((6, len(times)))
        for coefficients in self.motion[::-1]:
            total = (total + coefficients[:, None]) * times
        return total

    def rotated(self, vectors: Array) -> Array:
        """(3, n), term by term: a library's matrix product may fuse or reorder."""
        x, y, z = vectors
        return np.stack([a * x + b * y + c * z for a, b, c in self.rotation])

    def placed(self, points: Array, times: Array, firings: Array) -> Array:
        """(3, n) points of the lidar's frame in the cloud's."""
        if len(self.motion):
            twists = self.twists(times)
            if len(self.shakes):
                twists += (self.shakes[np.minimum(firings, len(self.shakes) - 1)] * SHAKE_UNITS).T
            points = turned(twists[:3], points) + twists[3:]
        return np.asarray(self.rotated(points) + self.origin[:, None])

    def to_bytes(self) -> bytes:
        head = wire.uint(len(self.motion), self.by_firing, len(self.shakes))
        reals = np.concatenate([self.rotation.ravel(), self.origin, [self.lag], self.motion.ravel()])
        shakes = map(packing.pack, packing.folded(self.shakes).T if len(self.shakes) else ())
        return head + pack_reals(reals) + b"".join(shakes)

    @classmethod
    def read(cls, reader: wire.Reader, rows: int) -> Self:
        degree, by_firing, firings = reader.uint(MAX_DEGREE), bool(reader.uint(1)), reader.uint(rows)
        reals = unpack_reals(reader, 13 + 6 * degree)
        shakes = np.zeros((firings, 6), np.int64)
        for k in range(6 if firings else 0):
            shakes[:, k] = packing.unfolded(packing.unpack(reader, firings))
        return cls(
            reals[:9].reshape(3, 3), reals[9:12], reals[13:].reshape(degree, 6), by_firing, reals[12], shakes
        )


def turned(w: Array, points: Array) -> Array:
    """Cayley's rotation about w, by twice the arctangent of its length. That about -w undoes it."""
    once = cross(w, points)
    return np.asarray(points + (once + cross(w, once)) * (2 / (1 + w[0] * w[0] + w[1] * w[1] + w[2] * w[2])))


def cross(a: Array, b: Array) -> Array:
    return np.stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def times_of(clock: Array) -> Array:
    """An int64 clock, scaled to run from -1 to 1."""
    least, most = int(clock.min()), int(clock.max())
    return np.asarray((2 * (clock - least) - (most - least)) / max(most - least, 1))
