"""Turns a spinning lidar's positions into rays, and shortens its ranges where an error is allowed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import form_search, motion_search, sensor
from o3d_nir.codecs.scan.beams import MAX_SPACING, Rays, Sensor
from o3d_nir.codecs.scan.forms import FixedPoint, Form
from o3d_nir.codecs.scan.motion import Motion
from o3d_nir.codecs.scan.series import capacity
from o3d_nir.codecs.scan.sweep.calibration import calibrate
from o3d_nir.codecs.scan.sweep.coarsening import coarsened
from o3d_nir.entropy import arithmetic


class Sweep(NamedTuple):
    """The rays give integers `unit` apart. `motion` turns those into x, y and z, or else `forms` do."""

    forms: list[Form]
    motion: Motion | None
    unit: float
    sensor: Sensor
    rays: Rays
    misses: bytes


def as_sweep(positions: Sequence[Array]) -> Sweep | None:
    """None unless rays describe these x, y and z in fewer bits than their own differences do."""
    if not sensor.is_lidar(positions):
        return None
    x, y, z = positions
    blank = ~(np.isfinite(x) & np.isfinite(y) & np.isfinite(z)) | (x == 0) & (y == 0) & (z == 0)
    moved, chosen = None, form_search.cubic(positions, blank, fixed_point=False)
    if not chosen and (undone := motion_search.recover(positions)):
        moved, chosen = undone[0], ([], undone[1], 0.001)
    if not (chosen := chosen or form_search.cubic(positions, blank, fixed_point=True)):
        return None
    axes, points, unit = chosen
    # Integer fields do not say what their unit is, and are most often millimetres.
    if not (lidar := sensor.measure(points, unit if unit < 0.1 else 0.001)):
        return None
    rays, misses = _cast(lidar, points)
    as_rays = _rough_bits(rays.steps) + _rough_bits(rays.ranges) + 8 * len(misses) / len(points)
    pays = moved or as_rays < sum(map(_rough_bits, points.T))
    return Sweep(axes, moved, unit, lidar, rays, misses) if pays else None


def is_rounded(axes: Iterable[Form], moved: Motion | None) -> bool:
    """Whether x, y and z of these forms lay on a grid, before any motion. `Sensor` suits those."""
    return bool(moved) or not any(isinstance(form, FixedPoint) for form in axes)


def along_rays(positions: Sequence[Array], limit: float, rings: Array | None = None) -> list[Array] | None:
    """A raw lidar's x, y and z, with its ranges in the longest steps that move a point by about `limit`.

    A cubic grid would take the points off their rays, and cost more bits than it saves.
    `rings` is a field that numbers the lasers.
    """
    sweep = as_sweep(positions)
    calibration = None if sweep and is_rounded(sweep.forms, sweep.motion) else calibrate(positions, rings)
    if calibration and (moved := coarsened(calibration, limit, rings)):
        return moved
    if not sweep or sweep.sensor.follow:
        return None
    # One unit is kept back for the rounding of the positions.
    slack, spacing = limit / sweep.unit, sweep.sensor.spacing
    reach = min(max((slack - 1) // spacing, 0), (MAX_SPACING / spacing - 1) // 2)
    points = sweep.rays.points
    if reach:
        _cast(replace(sweep.sensor, spacing=(2 * reach + 1) * spacing), points, slack)
    if sweep.motion:
        return Motion(motion_search.rounded(sweep.motion.twist)).values(
            points, [axis.dtype for axis in positions]
        )
    return [form.values(points[:, k], positions[k].dtype) for k, form in enumerate(sweep.forms)]


def _cast(lidar: Sensor, points: Array, slack: float = 0.0) -> tuple[Rays, bytes]:
    steps, ranges = np.zeros((2, len(points)), np.int64)
    rays, coder = Rays(steps, ranges, points, slack), arithmetic.writer(capacity(points))
    lidar.walk(coder, rays)
    return rays, arithmetic.finish(coder)


def _rough_bits(integers: Array) -> float:
    """About a row's cost when it is predicted from the one or two before, if the misses are Laplacian."""
    rows = np.linspace(2, len(integers) - 1, 2048).astype(np.int64)
    step = integers[rows] - integers[rows - 1]
    bend = step - integers[rows - 1] + integers[rows - 2]
    return min(float(np.log2(1 + 9.0 * np.abs(residual)).mean()) for residual in (step, bend))
