"""From a sweep's calibration to its plan, and the series that are left to code."""

from functools import cache, partial

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Columns
from o3d_nir.codecs.scan import layouts
from o3d_nir.codecs.scan.plan import Plan, axes_of
from o3d_nir.codecs.scan.series import capacity
from o3d_nir.codecs.scan.sweep import codings, firing, robust
from o3d_nir.codecs.scan.sweep.calibration import Calibration, calibrate, ring_field
from o3d_nir.codecs.scan.sweep.geometry import BLANK, RETURN, STRAY, Geometry
from o3d_nir.codecs.scan.sweep.lidar import RISE
from o3d_nir.codecs.scan.sweep.recognised import Recognised
from o3d_nir.codecs.scan.sweep.sweep_plan import MISSES, Own, SweepPlan
from o3d_nir.entropy import arithmetic


def calibration_of(chunk: Columns) -> Calibration | None:
    # Rows whose places are listed are what an octree left over.
    if not (axes := axes_of(chunk.fields)) or chunk.fields[-1][0] == "":
        return None
    rings = ring_field((name, column) for (name, _), column in zip(chunk.fields, chunk.columns, strict=True))
    return calibrate([chunk.columns[axis] for axis in axes], rings)


def is_clean(calibration: Calibration) -> bool:
    """Whether it explains the floats so well that no plan without it could be smaller."""
    kinds, exact = calibration.kinds, calibration.ticking and calibration.stepping
    near = robust.rough_bits(calibration.misses[:, kinds == RETURN]) < 0.5
    return bool(
        exact and near and not calibration.positions.coordinates.scale and np.mean(kinds == STRAY) < 0.02
    )


def recognised(calibration: Calibration) -> Recognised:
    geometry, kinds = calibration.geometry, calibration.kinds
    lidar, pose = geometry.lidar, geometry.pose
    traits = (
        geometry.rings(np.flatnonzero(kinds == RETURN)).echoes.any(),
        (kinds == BLANK).any(),
        pose.origin.any(),
        len(pose.motion),
        np.mean(kinds == STRAY) > 0.01,
    )
    return Recognised(
        len(lidar.beams),
        lidar.counts * calibration.ticking,
        round(lidar.step * 1e6) * calibration.stepping,
        sum(bool(trait) << bit for bit, trait in enumerate(traits)),
    )


def plan(chunk: Columns, calibration: Calibration, searches: bool) -> tuple[SweepPlan, dict[int, Array]]:
    """As `layouts.plan`, for a chunk that has this calibration."""
    geometry, kinds, positions = calibration.geometry, calibration.kinds, calibration.positions
    axes, shots = axes_of(chunk.fields), geometry.shots
    rings, hit = geometry.rings(np.arange(chunk.rows)), geometry.rings(np.flatnonzero(kinds == RETURN))
    ranges = shots.ranges[hit.rows]
    series: dict[int, Array] = {
        Own.KIND: kinds[rings.rows],
        Own.RANGE: ranges - hit.from_pulses(ranges),
        Own.MARK: calibration.marks[rings.rows[kinds[rings.rows] == BLANK]],
        Own.NUDGE: shots.nudges[hit.rows],
        **{name: misses[hit.rows] for name, misses in zip(MISSES, calibration.misses, strict=True)},
    }

    rows, strays = np.flatnonzero(kinds == STRAY), None
    if len(rows):
        own = Columns([chunk.fields[axis] for axis in axes], [chunk.columns[axis][rows] for axis in axes])
        strays, stray_series = layouts.plan(own, searches)
        series |= {axes[k]: integers for k, integers in stray_series.items()}

    quantities = cache(partial(geometry.quantity, positions.values, kinds))
    fields = {
        k: codings.choose(column, geometry, rings, kinds, quantities)
        for k, column in enumerate(chunk.columns)
        if k not in axes
    }
    series |= {k: one.series for k, one in fields.items() if one.series is not None}
    return _assembled(calibration, len(rows), strays, fields), series


def _assembled(
    calibration: Calibration, stray_rows: int, strays: Plan | None, fields: dict[int, codings.Coded]
) -> SweepPlan:
    geometry = calibration.geometry
    return SweepPlan(
        geometry.lidar,
        geometry.pose,
        geometry.pitch,
        calibration.positions.coordinates,
        calibration.blanks,
        *_firings(geometry),
        stray_rows,
        strays,
        {k: one.coding for k, one in fields.items()},
    )


def _firings(geometry: Geometry) -> tuple[bytes, bytes]:
    """The range-coded lasers and ticks."""
    lidar, (lasers, ticks, *_) = geometry.lidar, geometry.shots
    # A row may pass over every other laser.
    coders = (
        arithmetic.writer(capacity(lasers) + len(lasers) * len(lidar.beams)),
        arithmetic.writer(capacity(ticks)),
    )
    firing.walk_lasers(coders[0], lasers, lidar.beams[:, RISE])
    firing.walk_clock(coders[1], ticks, lasers, len(lidar.beams), np.zeros_like(ticks), lidar.counts)
    return arithmetic.finish(coders[0]), arithmetic.finish(coders[1])
