"""How a sweep's columns become series of integers, and the one walk through them in their order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, partial
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import packing
from o3d_nir.codecs.scan.forms import from_ranks
from o3d_nir.codecs.scan.plan import Fields, Plan, Take, axes_of
from o3d_nir.codecs.scan.series import Scene
from o3d_nir.codecs.scan.sweep import firing
from o3d_nir.codecs.scan.sweep.coordinates import Coordinates
from o3d_nir.codecs.scan.sweep.derived import Coding, Derived, Measured, read_coding
from o3d_nir.codecs.scan.sweep.geometry import BLANK, MAX_BLANKS, RETURN, STRAY, Geometry
from o3d_nir.codecs.scan.sweep.lidar import MAX_NUDGE, MAX_RANGE, RISE, Lidar, Shots
from o3d_nir.codecs.scan.sweep.pose import Pose
from o3d_nir.codecs.scan.sweep.rings import Rings
from o3d_nir.entropy import arithmetic

SWEEP = b"\x41"
"""Starts a payload that has this kind of plan."""


class Own(IntEnum):
    """The series that stand for the positions. They are negative, unlike the numbers of columns."""

    KIND = -1
    RANGE = -2
    NUDGE = -3
    X_MISS = -4
    Y_MISS = -5
    Z_MISS = -6
    MARK = -7


MISSES = (Own.X_MISS, Own.Y_MISS, Own.Z_MISS)


@dataclass(frozen=True, eq=False)
class SweepPlan:
    """`lasers` and `ticks` are range-coded. `codings` has one for each column but the positions.

    `blanks` is the (3, n) ranks of the positions that mark a blank row.
    `strays` is the plan of the `stray_rows` positions that are neither returns nor blank.
    """

    lidar: Lidar
    pose: Pose
    pitch: int
    coordinates: Coordinates
    blanks: Array
    lasers: bytes
    ticks: bytes
    stray_rows: int
    strays: Plan | None
    codings: dict[int, Coding]

    def walk(
        self, fields: Fields, rows: int, voxels: Array | None, take: Take
    ) -> Iterator[tuple[int, Callable[[], Array]]]:
        """As `Plan.walk`. The strays' series are taken under the numbers of x, y and z."""
        wire.require(voxels is None, "it has its positions twice")
        geometry = Geometry(self.lidar, self.pose, self.pitch, self._fire(rows))
        rings, kinds = geometry.rings(np.arange(rows)), np.empty(rows, np.int64)
        scene = rings.scene()
        kinds[rings.rows] = take(Own.KIND, scene.setting)
        wire.require(kinds.min() >= RETURN and kinds.max() <= STRAY, "a row is of no known kind")
        returns, strays = np.flatnonzero(kinds == RETURN), np.flatnonzero(kinds == STRAY)
        wire.require(
            len(returns) and len(strays) == self.stray_rows, "its sweep has other rows than it declares"
        )

        dtype, axes = self.coordinates.dtype, axes_of(fields)
        positions = np.empty((3, rows), dtype)
        hit = rings if len(returns) == rows else geometry.rings(returns)
        positions[:, hit.rows] = self._returns(geometry, hit, take)
        if len(blank := rings.rows[kinds[rings.rows] == BLANK]):
            marks = take(Own.MARK, Scene(len(blank), 0).setting)
            wire.require(
                marks.min() >= 0 and marks.max() < self.blanks.shape[1], "a blank row has no position"
            )
            positions[:, blank] = from_ranks(self.blanks, dtype)[:, marks]
        if self.strays:
            own = [fields[axis] for axis in axes]
            for k, values in self.strays.walk(
                own, len(strays), None, lambda k, setting: take(axes[k], setting)
            ):
                positions[k, strays] = values()
        for k, axis in enumerate(axes):
            yield axis, partial(positions.__getitem__, k)

        quantities, places = cache(partial(geometry.quantity, positions, kinds)), np.argsort(rings.rows)
        scene.add(ranges := geometry.shots.ranges[rings.rows])
        for column, coding in sorted(self.codings.items()):
            dtype = fields[column][1]
            if isinstance(coding, Measured):
                scene.add(series := take(column, scene.setting))
                scene.add(ranges)
                yield column, partial(_measured, coding, series, places, dtype)
            elif isinstance(coding, Derived):
                yield column, partial(coding.values, take(column, scene.setting)[places], quantities, dtype)
            else:
                yield column, partial(coding.values, geometry.shots, dtype)

    def _fire(self, rows: int) -> Shots:
        """The lasers and ticks, with room for the ranges and nudges."""
        shots, count = Shots(*np.zeros((4, rows), np.int64)), len(self.lidar.beams)
        firing.walk_lasers(arithmetic.reader(self.lasers), shots.lasers, self.lidar.beams[:, RISE])
        coder = arithmetic.reader(self.ticks)
        firing.walk_clock(coder, shots.ticks, shots.lasers, count, shots.nudges, self.lidar.counts)
        return shots

    def _returns(self, geometry: Geometry, rings: Rings, take: Take) -> list[Array]:
        """The x, y and z of the rows on these rings. Fills in their ranges and nudges."""
        scene, shots = rings.scene(), geometry.shots
        ranges = take(Own.RANGE, scene.setting)
        nudges = take(Own.NUDGE, scene.setting)
        within = ranges.min() >= -MAX_RANGE and ranges.max() <= MAX_RANGE
        wire.require(
            within and -MAX_NUDGE <= nudges.min() <= nudges.max() <= MAX_NUDGE, "a lidar's range is too long"
        )
        shots.ranges[rings.rows], shots.nudges[rings.rows] = ranges + rings.from_pulses(ranges), nudges
        distances, axes = self.lidar.distances(shots.take(rings.rows)), []
        for name, guesses, ties in zip(
            MISSES, geometry.guesses(rings.rows), geometry.ties(rings.rows), strict=True
        ):
            for clue in (*self.coordinates.clues(guesses, distances), ties):
                scene.add(clue)
            scene.add(misses := take(name, scene.setting))
            axes.append(self.coordinates.values(self.coordinates.integers(guesses) + misses))
        return axes

    def to_bytes(self) -> bytes:
        parts = [
            SWEEP + self.lidar.to_bytes() + self.pose.to_bytes() + wire.sint(self.pitch),
            self.coordinates.to_bytes(),
            wire.uint(self.blanks.shape[1]) + packing.pack(self.blanks.ravel()),
            wire.blob(self.lasers) + wire.blob(self.ticks),
            wire.uint(self.stray_rows) + (self.strays.to_bytes() if self.strays else b""),
        ]
        return b"".join(parts + [coding.to_bytes() for _, coding in sorted(self.codings.items())])

    @classmethod
    def read(cls, reader: wire.Reader, fields: Fields, rows: int) -> Self:
        """From after the first byte."""
        axes = axes_of(fields)
        dtypes = {fields[axis][1] for axis in axes}
        wire.require(len(dtypes) == 1, "a sweep needs positions of one type")
        wire.require((dtype := dtypes.pop()).kind == "f", "a sweep needs positions that are floats")
        lidar, pose = Lidar.read(reader), Pose.read(reader, rows)
        pitch, coordinates = reader.sint(lidar.counts), Coordinates.read(reader, dtype)
        wire.require(pitch, "its lidar has no valid steps")
        blanks = packing.unpack(reader, 3 * reader.uint(MAX_BLANKS)).reshape(3, -1)
        lasers, ticks, stray_rows = reader.blob(), reader.blob(), reader.uint(rows)
        strays = Plan.read(reader, [fields[axis] for axis in axes], stray_rows) if stray_rows else None
        codings = {
            column: read_coding(reader, own, rows, len(lidar.beams))
            for column, (_, own) in enumerate(fields)
            if column not in axes
        }
        return cls(lidar, pose, pitch, coordinates, blanks, lasers, ticks, stray_rows, strays, codings)


def _measured(coding: Measured, series: Array, places: Array, dtype: np.dtype) -> Array:
    return coding.form.values(series, dtype)[places]
