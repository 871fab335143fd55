"""From a sweep's lasers, ticks and ranges to the positions and other quantities that they predict."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.sweep.derived import Quantity
from o3d_nir.codecs.scan.sweep.firing import firings_of
from o3d_nir.codecs.scan.sweep.lidar import Lidar, Shots
from o3d_nir.codecs.scan.sweep.pose import Pose, times_of
from o3d_nir.codecs.scan.sweep.rings import Rings, sweep_ticks

RETURN, BLANK, STRAY = range(3)
"""A row lies on its beam, or marks a pulse with no return, or lies where the lidar does not explain."""


MAX_BLANKS = 16
"""The most positions that may mark a blank row."""


@dataclass(frozen=True, eq=False)
class Geometry:
    """`shots` has every row of a chunk, in its order. `pitch` is the usual ticks between firings."""

    lidar: Lidar
    pose: Pose
    pitch: int
    shots: Shots

    @cached_property
    def swept(self) -> Array:
        return sweep_ticks(self.shots.lasers, self.shots.ticks, self.lidar.counts, self.pitch)

    @cached_property
    def firings(self) -> Array:
        return firings_of(self.shots.lasers)

    @cached_property
    def times(self) -> Array:
        clock = self.firings if self.pose.by_firing else self.swept
        return np.asarray(times_of(clock) + self.pose.lag * self.shots.lasers)

    def rings(self, rows: Array) -> Rings:
        return Rings.of(self.lidar, self.pitch, self.shots.lasers, self.swept, rows)

    def guesses(self, rows: Array) -> Array:
        """(3, n) float64: where these rows should lie."""
        with np.errstate(all="ignore"):
            placed = self.pose.placed(
                self.lidar.points(self.shots.take(rows)), self.times[rows], self.firings[rows]
            )
            # The bits of a NaN differ between machines.
            return np.where(np.isnan(placed), 0.0, placed)

    def ties(self, rows: Array) -> Array:
        """(3, n) int64: the lidar's, along the cloud's axes."""
        ties = self.lidar.ties(self.shots.take(rows))
        return np.floor(self.pose.rotated(np.vstack([ties, np.zeros(len(rows))])) + 0.5).astype(np.int64)

    def quantity(self, positions: Array, kinds: Array, quantity: Quantity) -> Array:
        """For every row, given the (3, n) `positions`. Only a return has a distance and a range."""
        if quantity == Quantity.DISTANCE:
            return np.where(kinds == RETURN, self.lidar.distances(self.shots), 0.0)
        if quantity == Quantity.RANGE:
            return self.shots.ranges.astype(np.float64)
        if quantity == Quantity.NORM:
            with np.errstate(all="ignore"):
                x, y, z = positions.astype(np.float64)
                return np.asarray(np.sqrt(x * x + y * y + z * z))
        return self.lidar.angles(self.shots)
