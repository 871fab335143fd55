"""Finds the grid that a cloud lies on, or chooses one that suits it."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from o3d_nir.bitstream.grid import MAX_VOXEL, UNIT_GRID, Grid, Scale, voxels_of
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud, bits
from o3d_nir.errors import InputError
from o3d_nir.metrics.markers import measured, random_rows

_SAMPLE = 4096
_HALVINGS = 7
DIVISORS = sorted({*(2**k for k in range(13)), *(10**k for k in range(9))})
_COLOR_SCALES = (Scale(), Scale(257), Scale(256), Scale(1, 255))
_OVERSHOOT = 0.25
"""How far beyond most colours lossy colour's scale is stretched, as a share of their range."""

_BRIGHTEST = 32
"""Floats up to this may be highlights over a white of 1, which steps of 1 would flatten."""

_NICE = (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)


def fits(scale: Scale, values: Array) -> Array:
    """Which values come back from the scale, bit for bit."""
    integers = scale.nearest(values)
    return np.asarray(
        (bits(scale.values(integers, values.dtype)) == bits(values)) & (np.abs(integers) < MAX_VOXEL)
    )


def native_grid(cloud: Cloud) -> Grid | None:
    """The coarsest grid with cubic voxels that nearly all positions lie on: integers, millimetres, halves."""
    sample = measured(random_rows(cloud.select(()), _SAMPLE))
    return native_scales([sample[axis] for axis in AXES])


def native_scales(columns: Sequence[Array], divisors: Sequence[int] = DIVISORS) -> tuple[Scale, ...] | None:
    """For each column, the scale that nearly all rows lie on. They share one step, the coarsest possible."""
    sample = [column[:: max(len(column) // _SAMPLE, 1)] for column in columns]
    finite = np.all([np.isfinite(column) for column in sample], axis=0)
    sample = [column[finite] + column.dtype.type(0) for column in sample]
    glance = [column[:: max(len(column) // 64, 1)] for column in sample]
    for divisor in divisors if finite.any() else ():
        fine = Scale(1, divisor)
        if any(fits(fine, column).mean() < 0.8 for column in glance):
            continue
        rows = np.all([fits(fine, column) for column in sample], axis=0)
        if rows.mean() > 0.98:
            integers = [fine.nearest(column[rows]) for column in sample]
            step = math.gcd(*(int(np.gcd.reduce(column - column[0])) for column in integers)) or 1
            return tuple(Scale(step, divisor, int(column[0]) % step) for column in integers)
    return None


def suited_grid(cloud: Cloud, side: float | None = None) -> tuple[Grid, bool]:
    """A grid of this `side`, or about as fine as the points' spacing, and whether the cloud was on it."""
    cloud = measured(cloud.select(()))
    native = native_grid(cloud)
    if side:
        on_it = native is not None and voxel_side(cloud, native) == side
        return (native if native and on_it else grid_of(cloud, Fraction(str(side)), whole=True)), on_it
    # This spares a plainly voxelised cloud the k-d tree.
    if native and not is_sparse(voxels_of(cloud, native)):
        return native, True
    spacing = _spacing(cloud.positions)
    if native and spacing < 3 * voxel_side(cloud, native):
        return native, True
    power = Fraction(10) ** math.floor(math.log10(spacing))
    return grid_of(
        cloud, max(Fraction(n) * power for n in _NICE if n * power <= spacing * 1.001), whole=True
    ), False


def grid_of(cloud: Cloud, side: Fraction, whole: bool = False) -> Grid:
    """The grid at the origin with voxels of this side, in the file's units.

    Integer fields cannot be finer than 1. With `whole`, their step is rounded down to a whole number.
    """
    scales = []
    for axis, unit in zip(AXES, units(cloud), strict=True):
        step = side / unit
        if cloud[axis].dtype.kind != "f":
            step = max(Fraction(math.floor(step)) if whole else step, Fraction(1))
        scales.append(
            Scale.of(step if max(step.as_integer_ratio()) < 2**50 else Fraction(f"{float(step):.9g}"))
        )
    if not all(scale.storable for scale in scales):
        raise InputError(f"a grid of {float(side):g} is outside the range of 1e-9 to 1e18; rescale the cloud")
    return tuple(scales)


def units(cloud: Cloud) -> list[Fraction]:
    """What a step of 1 in each stored coordinate is, in the file's units."""
    return [
        Fraction(repr(abs(float(scale)) or 1.0))
        for scale in (cloud.scaling.scale if cloud.scaling else (1, 1, 1))
    ]


def voxel_side(cloud: Cloud, grid: Grid = UNIT_GRID) -> float:
    """A voxel's longest side, in the file's units."""
    return float(max(scale.size * unit for scale, unit in zip(grid, units(cloud), strict=True)))


def exact_color_scale(cloud: Cloud) -> Scale | None:
    """The scale that makes every colour a whole number from 0 to 255, if there is one."""
    for scale in _COLOR_SCALES if cloud.has_color and len(cloud) else ():
        if scale.step == scale.divisor == 1 and cloud.white == 1:
            continue
        if all(_fits_a_byte(scale, cloud[channel]) for channel in CHANNELS):
            return scale
    return None


def lossy_color_scale(cloud: Cloud) -> tuple[Scale, Array]:
    """255 steps from black to white, stretched over all values but outliers, and the rows that it covers."""
    rgb = cloud.stack(CHANNELS).astype(np.float64)
    least, most = np.clip(cloud.color_range, -1e12, 1e12).tolist()
    white = 1 if most <= _BRIGHTEST and cloud["red"].dtype.kind == "f" else cloud.white
    least, most = min(least, 0), max(most, white)
    margin = _OVERSHOOT * (most - least)
    red, green, blue = ((least - margin <= rgb) & (rgb <= most + margin)).T
    usual = rgb[covered := red & green & blue]
    low, high = math.floor(256 * usual.min(initial=0)), math.ceil(256 * usual.max(initial=white))
    return Scale(high - low, 255 * 256, 255 * low), covered


def looks_like_degrees(cloud: Cloud) -> bool:
    """Whether x and y can hardly be anything but longitude and latitude, beside a height that is not.

    A degree is about 100 km. So terrain becomes a needle, far thinner than any object, and a LAS file
    stores x and y far more finely than z. There is next to no land within 5 degrees of the origin.
    """
    positions = measured(random_rows(cloud.select(()), _SAMPLE)).positions
    if len(positions) < 16:
        return False
    low, middle, high = np.quantile(positions, (0.02, 0.5, 0.98), axis=0)
    (near, far), (*across, height) = sorted(np.abs(middle[:2])), high - low
    if not (near <= 90 and 5 < far <= 360 and min(across) > 0):
        return False
    *flat, up = map(float, units(cloud))
    return bool(height > 1000 * max(across) or (max(flat) <= 1e-6 and up >= 1e-4))


def separating_grid(cloud: Cloud) -> Grid:
    """A grid on which few points share a voxel, even where the cloud is densest."""
    side = Fraction(str(voxel_side(cloud, suited_grid(cloud)[0])))
    voxels = voxels_of(cloud, grid_of(cloud, side / 2**_HALVINGS))
    needed = 0.98 * occupied(voxels, 0)
    level = next(level for level in range(_HALVINGS, -1, -1) if occupied(voxels, level) >= needed)
    return grid_of(cloud, side / 2 ** (_HALVINGS - level))


def skips_levels(cloud: Cloud, scale: Scale) -> bool:
    """Whether each channel takes only every third level or fewer, as after --field-error."""
    levels = (np.unique(scale.nearest(cloud[name][:: len(cloud) // _SAMPLE + 1])) for name in CHANNELS)
    return all(len(used) > 4 and np.gcd.reduce(np.diff(used)) > 2 for used in levels)


def _fits_a_byte(scale: Scale, values: Array) -> bool:
    if values.dtype == np.uint8:
        return scale == Scale()
    levels = scale.nearest(values)
    return bool(levels.min() >= 0 and levels.max() <= 255 and fits(scale, values).all())


def finite_rows(cloud: Cloud) -> Array:
    """Which rows have a position."""
    return np.all([np.isfinite(cloud[axis]) for axis in AXES], axis=0)


def occupied(voxels: Array, level: int) -> int:
    """About how many cells of side 2**level the voxels fill; cells 2**21 apart may count as one."""
    x, y, z = (voxels >> level).T
    return int(np.count_nonzero(np.diff(np.sort((x << 42) + (y << 21) + z)))) + 1


def is_sparse(voxels: Array) -> bool:
    """Whether most voxels have their parent to themselves. On a closed surface about four share one."""
    return occupied(voxels, 0) < 1.4 * occupied(voxels, 1)


def _spacing(positions: Array) -> float:
    """The side of the square that a typical point has to itself on a surface. Outliers do not move it."""
    from scipy.spatial import KDTree

    mixed = (
        positions.view(np.uint64) * np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 1], np.uint64)
    ).sum(1)
    points = positions[np.unique(mixed ^ positions[:, 0].view(np.uint64) >> 29, return_index=True)[1]].clip(
        -1e30, 1e30
    )
    if len(points) < 2:
        return 1.0
    k = min(8, len(points) - 1)
    queries = points[:: max(len(points) // _SAMPLE, 1)]
    radius = np.median(KDTree(points, balanced_tree=False, compact_nodes=False).query(queries, [k + 1])[0])
    return float(radius * math.sqrt(math.pi / (k + 0.5))) / 1.2 or 1.0
