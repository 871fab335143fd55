"""A sweep's rows ring by ring, from the lowest beam up, which is the order in which its series are coded."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import neighbours
from o3d_nir.codecs.scan.series import Scene
from o3d_nir.codecs.scan.sweep.lidar import PHASE, RISE, Lidar
from o3d_nir.kernels.angles import TURN

ALONE, ECHOED, ECHO = range(3)
"""A pulse's last return stays in its ring. Its others are echoes, in rings of their own."""

COLUMN = 16
"""The usual step along a ring, in the unit of `Rings.columns`."""


def sweep_ticks(lasers: Array, ticks: Array, counts: int, pitch: int) -> Array:
    """How far the rotor has turned at each row since the first, counted along each laser's own rows."""
    order = np.argsort(lasers.astype(np.int16), kind="stable")
    forward = (ticks[order] - ticks[0]) * (-1 if pitch < 0 else 1)
    first = np.diff(lasers[order], prepend=-1) != 0
    steps = (np.where(first, forward, np.diff(forward, prepend=0)) + counts // 8) % counts - counts // 8
    total = np.cumsum(steps)
    swept = np.empty_like(total)
    swept[order] = total - (total - steps)[first][np.cumsum(first) - 1]
    return swept


@dataclass(frozen=True, eq=False)
class Rings:
    """`rows` lists a chunk's rows in the coded order. The other arrays but `starts` are in that order.

    `columns` are bearings, and `gaps` the rise from the beam below, in 1/4096. `pulses` gives for each row
    the place of its pulse's last row.
    """

    rows: Array
    starts: Array
    columns: Array
    gaps: Array
    echoes: Array
    pulses: Array

    @classmethod
    def of(cls, lidar: Lidar, pitch: int, lasers: Array, swept: Array, rows: Array) -> Self:
        """Of these `rows`, given every row's laser and `sweep_ticks`. `pitch` is the usual step in ticks."""
        rising = np.argsort(lidar.beams[:, RISE], kind="stable")
        lines = np.argsort(rising).astype(np.int16)[lasers]
        rows = rows[np.argsort(lines[rows], kind="stable")]
        is_echo = np.append((np.diff(lines[rows]) == 0) & (np.diff(swept[rows]) == 0), False)
        last = np.cumsum(~is_echo) - ~is_echo
        echoes = np.where(is_echo, ECHO, np.roll(is_echo, 1) * ECHOED)
        order = np.argsort(is_echo, kind="stable")
        rows, echoes = rows[order], echoes[order]
        starts = np.flatnonzero(np.diff(2 * lines[rows] + (echoes == ECHO), prepend=-1, append=-1))

        turns = lidar.beams[:, PHASE] * lidar.radians / TURN
        ahead = (lidar.leads + np.floor(turns * lidar.counts + 0.5).astype(np.int64)) * (
            -1 if pitch < 0 else 1
        )
        ahead = (ahead - ahead[0] + lidar.counts // 2) % lidar.counts - lidar.counts // 2
        columns = (swept[rows] + ahead[lasers[rows]]) * COLUMN // abs(pitch)
        rises = np.floor(lidar.beams[rising, RISE] * 4096).astype(np.int64)
        return cls(rows, starts, columns, np.diff(rises, prepend=rises[0])[lines[rows]], echoes, last[order])

    def scene(self) -> Scene:
        """With the gaps, the echoes and the columns as its series so far."""
        scene = Scene(len(self.rows), 0)
        scene.add_lines(self.starts, self._neighbours)
        for series in (self.gaps, self.echoes, self.columns):
            scene.add(series)
        return scene

    def from_pulses(self, series: Array) -> Array:
        """What an echo's range is counted from."""
        return np.where(self.echoes == ECHO, series[self.pulses], 0)

    def _neighbours(self) -> Array:
        near = neighbours.by_ring(self.columns, self.starts)
        echoes = np.flatnonzero(self.echoes == ECHO)
        near[echoes, 3], near[echoes, 3 + neighbours.COUNT] = self.pulses[echoes], 0
        return near
