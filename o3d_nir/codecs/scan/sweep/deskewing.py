"""Undoes a correction for motion, and adjusts any pose and its beams together once the shots are known."""

from dataclasses import replace

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.sweep import frames, lasers, robust
from o3d_nir.codecs.scan.sweep.beam_fit import Cones
from o3d_nir.codecs.scan.sweep.firing import firings_of
from o3d_nir.codecs.scan.sweep.frames import Frame, Returns
from o3d_nir.codecs.scan.sweep.geometry import Geometry
from o3d_nir.codecs.scan.sweep.lidar import HEIGHT, LEVEL, MAX_NUDGE, NUDGE, PHASE, RISE, SIDE, START, Lidar
from o3d_nir.codecs.scan.sweep.pose import SHAKE_UNITS, Pose, cross, times_of
from o3d_nir.codecs.scan.sweep.rings import sweep_ticks
from o3d_nir.kernels.angles import TURN

DEGREE = 3
_ADJUSTED_DEGREE = 5
_ADJUSTED_ROWS = 5000
_BUSY_SHARES = (0, 0.7)
"""A firing is corrected as one, or else pulse by pulse, and its pulses then take most of its time."""

_STIFFNESS = 1e-4
_FINE_COUNTS = 1 << 20


def clocked(frame: Frame, returns: Returns, numbers: Array, known: Array) -> tuple[Frame, Returns]:
    """The frame with any motion, and the returns of the `known` rows with the times that explain it best."""
    own, tried = numbers[known], []
    firings = firings_of(numbers)
    for share in () if lasers.is_ring_by_ring(numbers) else _BUSY_SHARES:
        lag = 2 * share / max(firings[-1], 1) / (numbers.max() + 1)
        by_firing = returns._replace(times=(times_of(firings) + lag * numbers)[known])
        fitted = frames.refine(frame, by_firing, own, DEGREE)
        tried.append((replace(fitted, pose=replace(fitted.pose, by_firing=True, lag=lag)), by_firing))
    for _ in range(3):
        x, y, _ = frames.local(frame.pose, returns)
        ticks = np.rint(np.arctan2(y, x) * (_FINE_COUNTS / TURN)).astype(np.int64)
        swept = sweep_ticks(own, ticks, _FINE_COUNTS, lasers.usual_pitch(ticks, own, _FINE_COUNTS))
        returns = returns._replace(times=times_of(swept))
        frame = frames.refine(frame, returns, own, DEGREE)
        if not len(frame.pose.motion):
            break
    return min([*tried, (frame, returns)], key=lambda pair: pair[0].blur)


def unturned(pose: Pose, cones: Cones, times: Array, counts: int) -> Pose:
    """With the vehicle's own turning, which no cone shows: the azimuths then keep to the rotor's ticks."""
    powers = times ** np.arange(1, len(pose.motion) + 1)[:, None]
    yaw, noise = np.zeros(len(powers)), cones.angle_noise
    for lag in (1, 4, 16, 64, 256):
        first, second = robust.lagged(cones.lasers, lag)
        design = powers[:, second] - powers[:, first]
        for _ in range(3 if len(first) else 0):
            errors = robust.wrapped(
                cones.azimuths[second] - cones.azimuths[first] - yaw @ design, TURN / counts
            )
            weights = (
                robust.trust(errors, 3 * robust.typical(errors) + 1e-9) / (noise[first] + noise[second]) ** 2
            )
            yaw += robust.solve(design, errors, weights)
    twists = np.zeros((len(powers) + 1, 6))
    twists[1:, 2] = yaw
    return frames.moved(pose, twists)


def adjusted(geometry: Geometry, returns: Returns, known: Array) -> Geometry:
    """The pose and beams that bring the `known` rows nearest to their `returns`.

    Each firing also gets a shake of its own where that pays, as when its pose was rounded to float32.
    """
    firings, pose = geometry.firings[known], geometry.pose
    if len(pose.motion):
        motion = np.pad(pose.motion, [(0, _ADJUSTED_DEGREE - len(pose.motion)), (0, 0)])
        geometry = replace(geometry, pose=replace(pose, motion=motion))
    stride = len(known) // _ADJUSTED_ROWS + 1
    rows = np.flatnonzero((firings if pose.by_firing else np.arange(len(known))) % stride == 0)
    sample, places = returns.take(rows), known[rows]
    for _ in range(6 if len(pose.motion) else 3):
        geometry = _stepped(geometry, sample, places)

    def cost(own: Geometry) -> float:
        missed = 3 * len(known) * robust.rough_bits((sample.points - own.guesses(places)) / sample.noise)
        return missed + 8 * len(own.pose.to_bytes())

    if len(pose.motion) and pose.by_firing and cost(geometry) > 4 * len(known):
        shaken = geometry
        for _ in range(5):
            shaken = _recounted(
                _with_shakes(_stepped(shaken, sample, places), returns, known), returns, known
            )
        geometry = min(geometry, shaken, key=cost)
    return _nudged(geometry, returns, known)


def _errors(geometry: Geometry, returns: Returns, rows: Array) -> Array:
    """(3, n), about in the lidar's frame."""
    return np.asarray(geometry.pose.rotation.T @ (returns.points - geometry.guesses(rows)))


def _twist_gradients(points: Array) -> Array:
    """(6, 3, n): how the points move with a small rotation and a shift."""
    units = [unit[:, None] + 0 * points for unit in np.eye(3)]
    return np.stack([*(cross(unit, points) for unit in units), *units])


def _turns(geometry: Geometry, returns: Returns, rows: Array) -> tuple[Array, Array]:
    """By what angle each return lies ahead of its guess, and how far rounding may have turned it."""
    (x, y, _), errors = geometry.lidar.points(geometry.shots.take(rows)), _errors(geometry, returns, rows)
    square = np.where(geometry.shots.ranges[rows] > 0, x * x + y * y, np.inf)
    return (errors[1] * x - errors[0] * y) / square, returns.noise / np.sqrt(square)


def _recounted(geometry: Geometry, returns: Returns, known: Array) -> Geometry:
    """A near return's tick is uncertain until its firing's pose is known."""
    ticks = geometry.shots.ticks.copy()
    ticks[known] += np.rint(_turns(geometry, returns, known)[0] / geometry.lidar.tick).astype(np.int64)
    return replace(geometry, shots=geometry.shots._replace(ticks=ticks))


def _nudged(geometry: Geometry, returns: Returns, known: Array) -> Geometry:
    """An error of the azimuth would otherwise be paid for twice, in x and in y."""
    turns, noise = _turns(geometry, returns, known)
    errors = np.linalg.norm(_errors(geometry, returns, known), axis=0) / returns.noise
    across = robust.typical(turns / np.maximum(noise, 1e-300))
    if across > max(3, 0.7 * robust.typical(errors)):
        geometry.shots.nudges[known] = np.rint(turns / NUDGE).clip(-MAX_NUDGE, MAX_NUDGE)
    return geometry


def _weights(errors: Array, noise: Array) -> Array:
    """For each row, from its (3, n) errors."""
    sizes = np.linalg.norm(errors, axis=0)
    spreads = noise + robust.typical(sizes)
    return np.asarray(robust.trust(sizes / spreads, 4) / spreads**2)


def _stepped(geometry: Geometry, returns: Returns, rows: Array) -> Geometry:
    """One step of Gauss-Newton."""
    lidar, pose, shots = geometry.lidar, geometry.pose, geometry.shots.take(rows)
    errors, points, times = _errors(geometry, returns, rows), lidar.points(shots), geometry.times[rows]
    twist = _twist_gradients(points)
    exponents = np.arange(len(pose.motion) + 1)
    rates = (pose.motion * np.repeat([2, 1], 3)).T @ (exponents[1:, None] * times ** exponents[:-1, None])
    lag = (twist * rates[:, None]).sum(axis=0) * shots.lasers * pose.by_firing
    beams = _beam_gradients(lidar, shots.lasers, points, lidar.headings(shots))
    design = np.vstack(
        [(twist * times ** exponents[:, None, None, None]).reshape(-1, *points.shape), [lag], *beams]
    )

    weights = _weights(errors, returns.noise)
    change = robust.solve(design.reshape(len(design), -1), errors.ravel(), np.tile(weights, 3))
    if not np.abs(change).max() < 1:
        return geometry
    twists, (delay,), own = np.split(change, [6 * len(exponents), 6 * len(exponents) + 1])
    pose = replace(frames.moved(pose, twists.reshape(-1, 6)), lag=pose.lag + delay)
    return replace(geometry, lidar=_changed(lidar, own.reshape(len(beams), -1)), pose=pose)


def _free_columns(lidar: Lidar) -> list[int]:
    """RISE stands for the elevation. Offsets that were measured as 0 stay so."""
    return [RISE, PHASE, *(k for k in (SIDE, HEIGHT, START) if lidar.beams[:, k].any())]


def _beam_gradients(lidar: Lidar, numbers: Array, points: Array, headings: Array) -> list[Array]:
    """For each free column, (lasers, 3, n): how the points move with each laser's value."""
    (c, s), level, rise = headings, lidar.beams[numbers, LEVEL], lidar.beams[numbers, RISE]
    along = np.stack([level * c, level * s, rise])
    moves = {
        RISE: np.stack([-rise * c, -rise * s, level]) * (along * points).sum(axis=0),
        PHASE: np.stack([-points[1], points[0], 0 * c]),
        SIDE: np.stack([-s, c, 0 * c]),
        HEIGHT: np.stack([0 * c, 0 * c, 1 + 0 * c]),
        START: along,
    }
    own = numbers == np.arange(len(lidar.beams))[:, None, None]
    return [moves[k] * own for k in _free_columns(lidar)]


def _changed(lidar: Lidar, changes: Array) -> Lidar:
    beams = lidar.beams.copy()
    beams[:, _free_columns(lidar)[1:]] += changes[1:].T
    elevations = np.arctan2(beams[:, RISE], beams[:, LEVEL]) + changes[0]
    beams[:, LEVEL], beams[:, RISE] = np.cos(elevations), np.sin(elevations)
    return replace(lidar, beams=beams)


def _with_shakes(geometry: Geometry, returns: Returns, known: Array) -> Geometry:
    """Each firing's own twist, by least squares. What its few rows leave open stays near 0."""
    errors, firings = _errors(geometry, returns, known), geometry.firings[known]
    starts = np.flatnonzero(np.diff(firings, prepend=-1))
    design = _twist_gradients(geometry.lidar.points(geometry.shots.take(known)))
    design *= (SHAKE_UNITS * np.repeat([2, 1], 3))[:, None, None]
    change, left = np.zeros((geometry.firings[-1] + 1, 6)), errors
    for _ in range(3):
        weighted = design * _weights(left, returns.noise)
        normal = np.add.reduceat(np.einsum("akn,bkn->nab", weighted, design), starts) + _STIFFNESS * np.eye(6)
        pulls = np.add.reduceat(np.einsum("akn,kn->na", weighted, errors), starts)
        change[firings[starts]] = np.linalg.solve(normal, pulls[..., None])[..., 0]
        left = errors - np.einsum("akn,na->kn", design, change[firings])
    shakes = np.rint(change.clip(-1e9, 1e9)).astype(np.int64)
    shakes += geometry.pose.shakes if len(geometry.pose.shakes) else 0
    return replace(geometry, pose=replace(geometry.pose, shakes=shakes))
