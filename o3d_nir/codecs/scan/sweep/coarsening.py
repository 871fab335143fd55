"""Shortens a sweep's ranges where an error is allowed, and keeps its points on their beams."""

import math
from dataclasses import replace

import numpy as np

from o3d_nir.bitstream.grid import Scale
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.sweep.calibration import Calibration, calibrate, is_aligned
from o3d_nir.codecs.scan.sweep.geometry import RETURN, STRAY
from o3d_nir.codecs.scan.sweep.lidar import MAX_REAL, START

_FINE = Scale(1, 10_000)


def coarsened(calibration: Calibration, limit: float, rings: Array | None) -> list[Array] | None:
    """x, y and z, with the ranges in the longest steps that move a point by about `limit`.

    Strays go onto a cubic grid. None if the rays are so dear that all points would be better off there.
    """
    positions, kinds, geometry = calibration.positions, calibration.kinds, calibration.geometry
    if not calibration.ticking or np.mean(kinds == STRAY) > 0.5:
        return None
    rows, values = np.flatnonzero(kinds == RETURN), positions.values.copy()
    shots = geometry.shots._replace(nudges=np.zeros_like(kinds))
    smooth = replace(geometry, pose=replace(geometry.pose, shakes=geometry.pose.shakes[:0]), shots=shots)
    coordinates, pose = positions.coordinates, geometry.pose
    # A pose is never measured twice alike, to the last bit. On a fine grid, that costs nothing.
    if not (coordinates.scale or is_aligned(pose)) and limit > 8 * _FINE.size:
        coordinates = replace(coordinates, scale=_FINE)
        limit -= float(_FINE.size)
    # What the rays miss by, and the rounding of the new positions, are kept back from the limit.
    missed = float(np.quantile(np.linalg.norm(smooth.guesses(rows) - values[:, rows], axis=0), 0.999))
    if (slack := min(limit - 2 * missed, MAX_REAL / 4)) <= 0:
        return None

    lidar = geometry.lidar
    step = float(f"{lidar.step * (2 * (slack // lidar.step) + 1):.6g}") if calibration.stepping else 0.0
    # A step that is no multiple of the lidar's own has few digits, so that it can be measured again.
    digit = 10.0 ** (math.floor(math.log10(slack)) - 1)
    step = max(step, float(f"{2 * slack // digit * digit:.6g}"))
    if not math.isclose(step, lidar.step, rel_tol=1e-6):
        lengths = lidar.distances(shots) - lidar.beams[shots.lasers, START]
        shots = shots._replace(ranges=np.maximum(np.rint(lengths / step), 1).astype(np.int64))
        smooth = replace(smooth, lidar=replace(lidar, step=step), shots=shots)
    values[:, rows] = coordinates.values(coordinates.integers(smooth.guesses(rows)))

    # A moving lidar's strays lie along its path, and would pass for returns if they left it.
    side = 2.0 ** math.floor(
        math.log2(min(_FINE.size if len(pose.motion) else MAX_REAL, limit) * 2 / math.sqrt(3))
    )
    strays = np.intersect1d(np.flatnonzero(kinds == STRAY), positions.seen)
    values[:, strays] = coordinates.values(
        coordinates.integers(np.rint(values[:, strays] / side) * side + 0.0)
    )
    if is_aligned(pose):
        return list(values)
    # Coarse ranges can hide a pose, and then the rays would gain nothing.
    again = calibrate(list(values), rings)
    return list(values) if again and again.ticking and again.stepping else None
