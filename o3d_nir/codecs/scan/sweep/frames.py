"""Finds a lidar's axis and origin among its points: the frame in which each laser keeps one elevation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.sweep import robust
from o3d_nir.codecs.scan.sweep.pose import Pose, cross, turned
from o3d_nir.kernels.jit import kernel

_PAIRS, _CANDIDATES, _LONGEST_FIRING = 256, 3, 264
_PROMISING, _SHARP = 0.12, 0.004
"""The slope, from a row to its laser's next, below which a frame is worth more steps, or is a lidar's."""

_LEAST_SPREAD = 0.025
_WIDEST_RADIUS = 0.05
"""As a share of the usual distance."""

_TILT, _SHIFT, _HEIGHT, _RADIUS = [0, 1], [3, 4], [5], [6]
_FREEDOMS = (
    _HEIGHT + _RADIUS,
    _SHIFT + _HEIGHT,
    _TILT + _SHIFT + _HEIGHT,
    _TILT + _SHIFT + _HEIGHT + _RADIUS,
)
"""What a fit may change, from the least. The numbers are places in a twist, and then the radius."""


class Returns(NamedTuple):
    """(3, n) float64 `points` in order, and for each how far rounding may have moved it, and its time."""

    points: Array
    noise: Array
    times: Array

    def take(self, rows: Array) -> Returns:
        return Returns(self.points[:, rows], self.noise[rows], self.times[rows])


@dataclass(frozen=True, eq=False)
class Frame:
    """The beams start `radius` from the pose's axis. A laser's elevations differ by `blur` radians."""

    pose: Pose
    radius: float = 0.0
    blur: float = 0.0

    def elevations(self, returns: Returns) -> Array:
        x, y, z = local(self.pose, returns)
        return np.asarray(np.arctan2(z, np.sqrt(x * x + y * y) - self.radius))

    def clear_elevations(self, returns: Returns) -> Array:
        """NaN for the rows at the lidar itself, which some drivers write for pulses with no return."""
        distances = np.linalg.norm(local(self.pose, returns), axis=0)
        return np.where(distances > robust.typical(distances) / 200, self.elevations(returns), np.nan)


def local(pose: Pose, returns: Returns) -> Array:
    """(3, n): the points in the lidar's own frame."""
    points = pose.rotation.T @ (returns.points - pose.origin[:, None])
    if not len(pose.motion):
        return np.asarray(points)
    twists = pose.twists(returns.times)
    return turned(-twists[:3], points - twists[3:])


def moved(pose: Pose, twists: Array) -> Pose:
    """After small rotations and shifts in the lidar's frame: (degree + 1, 6), by the powers of time."""
    rotation = pose.rotation @ turned(twists[0, :3, None] / 2, np.eye(3))
    motion = pose.motion + twists[1:] * np.repeat([0.5, 1], 3)
    return replace(pose, rotation=rotation, origin=pose.origin + pose.rotation @ twists[0, 3:], motion=motion)


def upright(axis: int) -> Pose:
    return Pose(np.roll(np.eye(3), axis + 1, axis=0))


def find(returns: Returns) -> Frame | None:
    """A rough frame, from rows that lie near a later one, which is then most often the same laser's."""
    sample = returns.take(np.arange(0, len(returns.noise), len(returns.noise) // 2048 + 1))
    for frame in (Frame(upright(axis)) for axis in (2, 1, 0)):
        # Where many rows have the very same elevation, their order does not matter.
        gaps = np.diff(np.sort(frame.elevations(sample)))
        if np.mean(gaps < 1e-7) > 0.6 and np.count_nonzero(gaps > 1e-4) > 3:
            return frame
    pairs = _near_pairs(returns)
    if pairs is None:
        return None
    best = min((pairs.judged(Frame(upright(axis))) for axis in (2, 1, 0)), key=_slope)
    if best.slope < _SHARP / 16:
        return best.frame
    for start in _starts(best.frame, returns):
        fit = pairs.fitted(start, _FREEDOMS[2], 6)
        if fit.slope < min(_PROMISING, best.slope):
            fit = pairs.fitted(pairs.fitted(fit.frame, _FREEDOMS[2], 6).frame, _FREEDOMS[3], 6)
        if (best := min(best, fit, key=_slope)).slope < _SHARP:
            break
    if best.slope > _PROMISING / 3:
        return None
    best = pairs.simplest(best.frame, 1)
    return best.frame if best.slope < _SHARP else None


def refine(frame: Frame, returns: Returns, lasers: Array, degree: int) -> Frame:
    """The simplest frame that fits, once the rows' `lasers` are known. Motion has up to this `degree`."""
    first, second = robust.scattered(lasers, 3072)
    pairs = _Pairs(returns.take(first), returns.take(second), 1, np.ones(len(first)))
    return pairs.simplest(frame, degree).frame


def _starts(aligned: Frame, returns: Returns) -> Iterator[Frame]:
    """A lidar is at the origin, or in the thick of its points, or above that where they are on the ground."""
    sample = returns.points[:, :: len(returns.noise) // 1024 + 1]
    middle = np.median(sample, axis=1)
    offsets = sample - middle[:, None]
    distances = np.linalg.norm(offsets, axis=0) + 1e-30
    # The directions to a spinning lidar's points are spread least along its axis.
    directions = np.linalg.eigh((offsets / distances) @ (offsets / distances).T)[1][:, [1, 2, 0]]
    directions[:, 0] *= np.linalg.det(directions)
    yield aligned
    for rotation in (directions, np.eye(3)):
        for height in (0, 0.2, -0.2):
            yield Frame(Pose(rotation, middle + rotation[:, 2] * height * np.median(distances)))


class _Fit(NamedTuple):
    frame: Frame
    slope: float


def _slope(fit: _Fit) -> float:
    return fit.slope


@dataclass(frozen=True)
class _Pairs:
    """Each of `first` should share its elevation with one of its `candidates`, a run of rows in `second`.

    A pair's climb is divided by its `span`, so that no frame gains by seeing all points from afar.
    """

    first: Returns
    second: Returns
    candidates: int
    spans: Array

    def simplest(self, rough: Frame, degree: int) -> _Fit:
        """A frame with more freedom has to fit clearly better. None can beat the points' own rounding."""
        axis = int(np.abs(rough.pose.rotation[:, 2]).argmax())
        still = replace(rough.pose, motion=np.zeros((0, 6)))
        aligned = replace(upright(axis), origin=still.origin)
        raised = replace(aligned, origin=still.origin * (np.arange(3) == axis))
        starts = (Frame(raised, rough.radius), Frame(aligned), Frame(still), Frame(still, rough.radius))
        best = self.judged(Frame(upright(axis)))
        for start, freedom in zip(starts, _FREEDOMS, strict=True):
            if self._is_exact(best.frame):
                return best
            fit = self.fitted(start, freedom, 6)
            best = fit if fit.slope < 0.7 * best.slope else best
        pose = rough.pose
        for power in range(max(len(pose.motion), 1), degree + 1):
            if self._is_exact(best.frame):
                break
            pose = replace(pose, motion=np.pad(pose.motion, [(0, power - len(pose.motion)), (0, 0)]))
            fit = self.fitted(Frame(pose, rough.radius), _FREEDOMS[2 + bool(rough.radius)], 8)
            best, pose = fit if fit.slope < 0.8 * best.slope else best, fit.frame.pose
        return best

    def judged(self, frame: Frame) -> _Fit:
        climbs, slopes, _ = self._climbs(frame)
        # Seen from the floor, all of its points have one elevation. A lidar's are spread.
        elevations = frame.elevations(self.first)
        flatness = max(_LEAST_SPREAD / (robust.typical(elevations - np.median(elevations)) + 1e-12), 1)
        return _Fit(replace(frame, blur=robust.typical(climbs)), robust.typical(slopes) * flatness**2)

    def fitted(self, frame: Frame, freedom: list[int], steps: int) -> _Fit:
        """Gauss-Newton, with weights that narrow as the fit improves."""
        for _ in range(steps):
            climbs, slopes, chosen = self._climbs(frame)
            weights = (
                robust.trust(slopes, 3 * robust.typical(slopes) + 1e-12) * (slopes / (climbs + 1e-300)) ** 2
            )
            design = _gradients(frame, self.second.take(chosen)) - _gradients(frame, self.first)
            if self.candidates > 1:
                seen = local(frame.pose, self.first)
                design[0, 3:6] -= climbs * seen / ((seen * seen).sum(axis=0) + 1e-18)
            free = np.zeros(design.shape[:2], bool)
            free[:, freedom], free[1:, _RADIUS] = True, False
            change = np.zeros(free.shape)
            change[free] = robust.solve(design[free], -climbs, weights)
            if not np.abs(change).max() < 1e3:
                break
            # From a circle that is wide enough, all points have one elevation.
            widest = _WIDEST_RADIUS * robust.typical(self._distances(frame))
            frame = Frame(moved(frame.pose, change[:, :6]), min(max(frame.radius + change[0, 6], 0), widest))
        return self.judged(frame)

    def _climbs(self, frame: Frame) -> tuple[Array, Array, Array]:
        """To each row's best candidate: the climb, that over the span, and its place in `second`."""
        climbs = frame.elevations(self.second) - frame.elevations(self.first).repeat(self.candidates)
        slopes = climbs / self.spans
        if self.candidates > 1:
            slopes *= np.linalg.norm(self.second.points - frame.pose.origin[:, None], axis=0)
        chosen = np.abs(slopes).reshape(-1, self.candidates).argmin(1) + np.arange(
            0, len(slopes), self.candidates
        )
        return climbs[chosen], slopes[chosen], chosen

    def _is_exact(self, frame: Frame) -> bool:
        return frame.blur < robust.typical(self.first.noise / (self._distances(frame) + 1e-300))

    def _distances(self, frame: Frame) -> Array:
        return np.asarray(np.linalg.norm(self.first.points - frame.pose.origin[:, None], axis=0))


def _gradients(frame: Frame, returns: Returns) -> Array:
    """(degree + 1, 7, n): how each elevation changes with the frame's twists and its radius."""
    x, y, z = points = local(frame.pose, returns)
    flat = np.maximum(np.sqrt(x * x + y * y), 1e-9)
    ahead = flat - frame.radius
    square = ahead * ahead + z * z + 1e-18
    uphill = np.stack([-z * x / flat, -z * y / flat, ahead]) / square
    still = np.vstack([cross(uphill, points), -uphill, z / square])
    return np.asarray(still * returns.times ** np.arange(len(frame.pose.motion) + 1)[:, None, None])


def _near_pairs(returns: Returns) -> _Pairs | None:
    rows = np.linspace(0, len(returns.noise) - _LONGEST_FIRING - 1, _PAIRS).astype(np.int64)
    found, squares = np.zeros((_PAIRS, _CANDIDATES), np.int64), np.full((_PAIRS, _CANDIDATES), np.inf)
    _nearest_later(returns.points, rows, found, squares)
    if (whole := np.isfinite(squares[:, -1])).sum() < _PAIRS // 2:
        return None
    spans = np.sqrt(squares[whole].ravel())
    return _Pairs(returns.take(rows[whole]), returns.take(found[whole].ravel()), _CANDIDATES, spans)


@kernel
def _nearest_later(points: Array, rows: Array, found: Array, squares: Array) -> None:
    """The nearest rows that follow each of `rows` and do not repeat it, and their squared distances."""
    for n, i in enumerate(rows):
        for j in range(i + 1, i + _LONGEST_FIRING + 1):
            dx, dy, dz = points[0, j] - points[0, i], points[1, j] - points[1, i], points[2, j] - points[2, i]
            square, k = dx * dx + dy * dy + dz * dz, _CANDIDATES
            while k and 0.0 < square < squares[n, k - 1]:
                k -= 1
                if k < _CANDIDATES - 1:
                    squares[n, k + 1], found[n, k + 1] = squares[n, k], found[n, k]
                squares[n, k], found[n, k] = square, j
