"""What is measured of a sweep before anything is coded: its lidar, its pose, and each row's shot."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array, bits
from o3d_nir.codecs.scan.forms import ranks
from o3d_nir.codecs.scan.sweep import beam_fit, deskewing, drivers, frames, lasers, lattices, robust
from o3d_nir.codecs.scan.sweep.beam_fit import Cones
from o3d_nir.codecs.scan.sweep.coordinates import Coordinates
from o3d_nir.codecs.scan.sweep.firing import firings_of
from o3d_nir.codecs.scan.sweep.frames import Frame, Returns
from o3d_nir.codecs.scan.sweep.geometry import BLANK, MAX_BLANKS, RETURN, STRAY, Geometry
from o3d_nir.codecs.scan.sweep.lidar import HEIGHT, MAX_LASERS, MAX_REAL, RISE, Lidar, Shots, single
from o3d_nir.codecs.scan.sweep.pose import Pose, times_of
from o3d_nir.spatial.grids import native_scales

LEAST_RETURNS = 1024
_GLANCE = 4096
_RING = re.compile(r"ring|laser|channel|beam", re.IGNORECASE)
_FARTHEST = 2.0**24
_COARSEST_GRID = 0.002
_LARGEST_MISS, _NEAR = 1 << 50, 1e-3
_WIDEST_BLUR = 0.05
"""In radians, the most by which the rows that a field gives one laser may differ in elevation."""


@dataclass(frozen=True, eq=False)
class Positions:
    """A chunk's (3, rows) `values`, and the rows that are `seen`: neither blank nor beyond measuring."""

    values: Array
    seen: Array
    coordinates: Coordinates

    @classmethod
    def of(cls, columns: Sequence[Array]) -> Self | None:
        """None if these x, y and z cannot be a sweep's."""
        dtype = columns[0].dtype
        if len(columns[0]) < LEAST_RETURNS or dtype.kind != "f" or dtype.itemsize < 4:
            return None
        if any(column.dtype != dtype for column in columns):
            return None
        values = np.stack(columns)
        with np.errstate(all="ignore"):
            size = np.abs(values).max(axis=0)
            seen = np.flatnonzero((size > 1 / _FARTHEST) & (size < _FARTHEST))
        # Moving a cloud moves the zeros of its blank rows too.
        repeated = _commonest(values[:, seen[:: len(seen) // 512 + 1]])
        if repeated.size:
            seen = seen[(values[:, seen] != repeated[:, :1]).any(axis=0)]
        if len(seen) < LEAST_RETURNS:
            return None
        sample = values[:, seen[:: len(seen) // 1024 + 1]]
        is_single = dtype.itemsize == 8 and np.array_equal(sample, single(sample))
        sample = sample.astype(np.float32 if is_single else dtype)
        scales = native_scales(list(sample))
        on_grid = scales and len(set(scales)) == 1 and scales[0].size > np.spacing(np.median(np.abs(sample)))
        if scales and scales[0].size > _COARSEST_GRID:
            return None
        return cls(values, seen, Coordinates(dtype, is_single, scales[0] if scales and on_grid else None))

    @property
    def is_single(self) -> bool:
        return self.coordinates.single or self.values.itemsize == 4

    def returns(self) -> Returns:
        points, scale = self.values[:, self.seen].astype(np.float64), self.coordinates.scale
        # Doubles, too, most often come from angles and ranges that were float32.
        noise = 4e-8 * np.abs(points).sum(axis=0) + (0.4 * float(scale.size) if scale else 0)
        return Returns(points, noise, times_of(self.seen))


@dataclass(frozen=True, eq=False)
class Calibration:
    """`kinds`, `marks` and the (3, rows) `misses` have every row. A mark is a place in `blanks`.

    Azimuths and ranges that are not `ticking` or `stepping` are counted in units as fine as their noise.
    """

    positions: Positions
    geometry: Geometry
    kinds: Array
    misses: Array
    blanks: Array
    marks: Array
    ticking: bool
    stepping: bool


def has_lasers(columns: Sequence[Array]) -> bool:
    """Whether these x, y and z look like a sweep, which is much quicker to tell than to calibrate."""
    if not (positions := Positions.of(columns)):
        return False
    returns = positions.returns()
    with np.errstate(all="ignore"):
        if not (frame := frames.find(returns)):
            return False
        sample = returns.take(np.random.default_rng(0).integers(len(returns.noise), size=_GLANCE))
        if not (found := lasers.by_elevation(frame.clear_elevations(sample), frame.blur)):
            return False
        # A surface of revolution has cones too, but no lattice of ranges.
        distances = np.linalg.norm(frames.local(frame.pose, sample), axis=0)
        return bool(len(frame.pose.motion) or lattices.range_step(distances, 2 * sample.noise, found[0]))


def ring_field(fields: Iterable[tuple[str, Array]]) -> Array | None:
    """The column, if any, whose name says that it numbers the lasers."""
    return next((column for name, column in fields if _RING.search(name)), None)


def calibrate(columns: Sequence[Array], rings: Array | None = None) -> Calibration | None:
    """Of x, y and z. `rings` is a field that names each row's laser. None if they are no lidar's."""
    if not (positions := Positions.of(columns)):
        return None
    returns = positions.returns()
    with np.errstate(all="ignore"):
        if not (found := _find_lasers(positions, returns, rings)):
            return None
        frame, numbers, sound = found
        returns, known = returns.take(sound), positions.seen[sound]
        if frame.blur > lasers.SHARP and (len(frame.pose.motion) or rings is not None):
            frame, returns = deskewing.clocked(frame, returns, numbers, known)
        pose = _plainest(frame, returns, numbers[known])
        return _explain(positions, known, _measure(positions, returns, known, pose, numbers))


def _find_lasers(
    positions: Positions, returns: Returns, rings: Array | None
) -> tuple[Frame, Array, Array] | None:
    """The frame, every row's laser in firing order, and which of the returns lie on their laser's cone."""
    rows, frame = positions.values.shape[1], frames.find(returns)
    if rings is not None:
        names, numbers = np.unique(ranks(rings), return_inverse=True)
        if 1 < len(names) <= MAX_LASERS:
            start = frame or Frame(frames.upright(2))
            own = frames.refine(start, returns, numbers[positions.seen], len(start.pose.motion))
            if own.blur < _WIDEST_BLUR:
                return own, lasers.in_firing_order(numbers), np.arange(len(positions.seen))
    if not frame or not (found := lasers.by_elevation(frame.clear_elevations(returns), frame.blur)):
        return None
    for _ in range(2 if frame.blur > lasers.SHARP or frame.pose.origin.any() else 0):
        degree = len(frame.pose.motion) and deskewing.DEGREE
        frame = frames.refine(frame, returns.take(found[1]), found[0][found[1]], degree)
        found = lasers.by_elevation(frame.clear_elevations(returns), frame.blur) or found
    sound = np.flatnonzero(found[1])
    numbers, known = found[0][sound], positions.seen[sound]
    every = lasers.by_place(numbers, known, rows) if len(known) < rows else numbers
    every = lasers.carried(numbers, known, rows) if every is None else every
    return frame, lasers.in_firing_order(every), sound


def _plainest(frame: Frame, returns: Returns, numbers: Array) -> Pose:
    """Beams of different heights draw a frame away from the origin, where their own cones fit better."""
    if frame.blur <= lasers.SHARP or is_aligned(frame.pose):
        return frame.pose
    count = int(numbers.max()) + 1

    def misfit(pose: Pose) -> float:
        cones = Cones(frames.local(pose, returns), returns.noise, numbers, count)
        return robust.typical(cones.sample.misfits(np.zeros(count)))

    return min(frames.upright(int(np.abs(frame.pose.rotation[:, 2]).argmax())), frame.pose, key=misfit)


class _Measured(NamedTuple):
    geometry: Geometry
    ticking: bool
    stepping: bool


def _measure(positions: Positions, returns: Returns, known: Array, pose: Pose, numbers: Array) -> _Measured:
    """Given every row's laser, and the `returns` of the `known` rows."""
    count, moving = int(numbers.max()) + 1, bool(len(pose.motion))

    def cones_in(own: Pose, sides: Array) -> Cones:
        cones = Cones(frames.local(own, returns), returns.noise, numbers[known], count)
        return cones.with_measured_noise(sides)

    rotor = beam_fit.find_rotor(cones := cones_in(pose, np.zeros(count)), moving)
    if moving and rotor.ticking:
        pose = deskewing.unturned(pose, cones, returns.times, rotor.counts)
        rotor = rotor._replace(sides=np.zeros(count))
    if rotor.ticking and (moving or rotor.sides.any()):
        rotor = beam_fit.settled(rotor, cones := cones_in(pose, rotor.sides))
    lidar, shots, stepping = beam_fit.measure(cones, rotor)
    # A row at the lidar itself has no azimuth, and takes its neighbours'.
    aimed = np.flatnonzero(shots.ranges) if shots.ranges.any() else np.arange(len(known))
    lidar, shots, numbers = _in_firings(lidar, shots.take(aimed), known[aimed], numbers, recut=not moving)
    if is_aligned(pose) and positions.is_single and not positions.coordinates.scale:
        lidar, shots, pose = _as_driven(lidar, shots, pose, returns.take(aimed))

    pitch = lasers.usual_pitch(shots.ticks, shots.lasers, lidar.counts)
    ticks = lasers.filled_ticks(shots.ticks, known[aimed], numbers, pitch)
    geometry = Geometry(lidar, pose, pitch, Shots(numbers, ticks, np.zeros_like(ticks), np.zeros_like(ticks)))
    geometry.shots.ranges[known[aimed]], geometry.shots.nudges[known[aimed]] = shots.ranges, shots.nudges
    if not is_aligned(pose) and rotor.ticking and stepping:
        geometry = deskewing.adjusted(geometry, returns, known)
    return _Measured(replace(geometry, lidar=_storable(geometry.lidar)), rotor.ticking, stepping)


def _in_firings(
    lidar: Lidar, shots: Shots, known: Array, numbers: Array, recut: bool
) -> tuple[Lidar, Shots, Array]:
    """With the leads that give a firing's rows one tick, or nearly, and with ticks that no longer wrap.

    A file may begin within a firing. If `recut`, the lasers are numbered from the one that begins each.
    """

    def unwrapped(ticks: Array) -> Array:
        return np.cumsum(robust.wrapped(np.diff(ticks, prepend=0), lidar.counts)).astype(np.int64)

    count, firings = len(lidar.beams), firings_of(numbers)[known]
    if recut and lasers.is_ring_by_ring(shots.lasers):
        leads = lasers.ring_leads(shots.ticks, shots.lasers, count, lidar.counts)
    else:
        leads = lasers.delays(unwrapped(shots.ticks), shots.lasers, firings, count)
    ticks = unwrapped(shots.ticks - leads[shots.lasers])
    if recut and (first := lasers.first_to_fire(ticks, shots.lasers, firings, lidar.beams[:, RISE])):
        rolled = replace(lidar, beams=np.roll(lidar.beams, -first, axis=0))
        numbers = (numbers - first) % count
        return _in_firings(rolled, shots._replace(lasers=numbers[known]), known, numbers, recut=False)
    return replace(lidar, leads=leads % lidar.counts), shots._replace(ticks=ticks), numbers


def is_aligned(pose: Pose) -> bool:
    """Whether the cloud's floats are the driver's own, whatever it calls its axes."""
    upright = np.count_nonzero(pose.rotation) == 3 and not len(pose.motion)
    return bool(upright and not (pose.rotation.T @ pose.origin)[:2].any())


def _as_driven(lidar: Lidar, shots: Shots, pose: Pose, returns: Returns) -> tuple[Lidar, Shots, Pose]:
    beams = lidar.beams.copy()
    beams[:, HEIGHT] += pose.rotation[:, 2] @ pose.origin
    points = pose.rotation.T @ returns.points
    driver = drivers.find(replace(lidar, beams=beams), points, shots)
    shots = shots._replace(ticks=driver.sign * shots.ticks)
    nudges = drivers.nudges(driver.lidar, driver.axes.T @ points, shots)
    return driver.lidar, shots._replace(nudges=nudges), Pose(pose.rotation @ driver.axes)


def _storable(lidar: Lidar) -> Lidar:
    """Digits far below what float32 points can show are dropped, since they would cost bytes."""
    beams = np.nan_to_num(lidar.beams).clip(-MAX_REAL, MAX_REAL)
    short = np.rint(beams * 2.0**33) / 2.0**33
    return replace(lidar, beams=np.where((single(beams) == beams) & (short != 0), beams, short))


def _explain(positions: Positions, known: Array, measured: _Measured) -> Calibration | None:
    """Sorts the rows into returns, blanks and strays."""
    values, coordinates, geometry = positions.values, positions.coordinates, measured.geometry
    reals = (geometry.pose.rotation, geometry.pose.origin, geometry.pose.motion, geometry.pose.lag)
    if not all((np.abs(real) <= MAX_REAL).all() for real in reals):
        return None
    guesses, integers = geometry.guesses(known), coordinates.integers(values[:, known])
    misses, kinds = np.zeros(values.shape, np.int64), np.full(values.shape[1], STRAY)
    misses[:, known] = integers - coordinates.integers(guesses)
    exact = (bits(coordinates.values(integers)) == bits(values[:, known])).all(axis=0)
    errors = np.abs(guesses - values[:, known]).max(axis=0)
    near = errors <= max(256 * robust.typical(errors), _NEAR)
    small = np.abs(misses[:, known].astype(np.float64)).max(axis=0) < _LARGEST_MISS
    kinds[known[exact & near & small & (geometry.shots.ranges[known] > 0)]] = RETURN
    if np.count_nonzero(kinds == RETURN) < LEAST_RETURNS // 2:
        return None

    others = np.flatnonzero(kinds != RETURN)
    geometry.shots.ranges[others] = geometry.shots.nudges[others] = 0
    blanks = _commonest(numbers := ranks(values[:, others]))
    marks = np.zeros(len(kinds), np.int64)
    for k, blank in enumerate(blanks.T):
        rows = others[(numbers == blank[:, None]).all(axis=0)]
        kinds[rows], marks[rows] = BLANK, k
    return Calibration(positions, geometry, kinds, misses, blanks, marks, measured.ticking, measured.stepping)


def _commonest(numbers: Array) -> Array:
    """Of (3, n) positions or their ranks, those that recur, such as NaNs and zeros of either sign."""
    starts = np.flatnonzero(
        np.append(True, (numbers[:, 1:] != numbers[:, :-1]).any(axis=0))[: numbers.shape[1]]
    )
    found, which = np.unique(numbers[:, starts], axis=1, return_inverse=True)
    repeats = np.bincount(which.ravel(), np.diff(starts, append=numbers.shape[1]), found.shape[1])
    often = np.argsort(-repeats, kind="stable")[:MAX_BLANKS]
    return np.asarray(found[:, often[repeats[often] >= 4]])
