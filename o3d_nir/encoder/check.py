"""Finds, from a sample of the rows, a lossy result that is far worse than what was asked for.

The limits are wide: they tell a fault from a loss, and do not measure quality.
"""

import math
from collections.abc import Sequence

import numpy as np

from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import Header, Loss, Section
from o3d_nir.bitstream.grid import voxels_of
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.codecs.multiscale import color, geometry
from o3d_nir.codecs.multiscale.colorspace import LEVEL
from o3d_nir.codecs.multiscale.upsampling import VOXEL
from o3d_nir.metrics.cells import CellIndex
from o3d_nir.metrics.markers import measured, random_rows
from o3d_nir.metrics.matching import finite_rows
from o3d_nir.spatial.grids import voxel_side

_SAMPLE, _LEAST_SAMPLE = 512, 32
_DROPPED_SHARE = 0.25
"""Upsampling may leave a scattered point's cell empty, so this share of the rows may have no point near."""

_ROUNDING = 4
"""In 8-bit levels: what rounding costs, and the few points that share a voxel's colour."""


def unexplained_errors(
    original: Cloud, decoded: Cloud, header: Header, sections: Sequence[Section]
) -> list[str]:
    """A sentence for each way in which `decoded` is further from `original` than its stream can explain.

    `original` may be any part of the rows, but `decoded` must hold all that was made of them. The paper's
    networks and plugins state no step, so what they code is not judged.
    """
    coded = {section.task: section for section in sections}
    shape, paint = coded.get(Task.GEOMETRY), coded.get(Task.COLOR)
    sample = _sample(original)
    if not len(sample) or (shape and shape.model != geometry.MODEL and Loss.GEOMETRY in header.losses):
        return []
    reach, share = _allowed_move(sample, header, shape)
    distances, (rows, nearest) = _nearest(sample.positions, decoded.positions, reach)
    if (far := np.mean(~(distances <= reach))) > share:
        return [f"{far:.0%} of the points checked have no decoded point within {reach:.3g}."]
    if not (sample.has_color and decoded.has_color) or (paint and paint.model != color.MODEL):
        return []
    alone = np.bincount(rows)[rows] == 1
    return _color_errors(sample.take(rows[alone]), decoded.take(nearest[alone]), header, paint)


def furthest_move(sample: Cloud, header: Header, sections: Sequence[Section]) -> float:
    """How far the stream lets most points move, in the file's units. Infinite if its model states no step."""
    shape = next((section for section in sections if section.task == Task.GEOMETRY), None)
    return math.inf if shape and shape.model != geometry.MODEL else _allowed_move(sample, header, shape)[0]


def crushing_choices(original: Cloud, header: Header, own_grid: bool) -> list[str]:
    """A sentence for each scale of the stream that leaves little of the cloud, whatever the quality.

    The grid is judged only if it is the encoder's `own_grid`, and not one that the user named.
    """
    sample, found = _sample(original), []
    if own_grid and Loss.GEOMETRY in header.losses:
        points, voxels = (_distinct(rows) for rows in (sample.positions, voxels_of(sample, header.grid)))
        if points >= _LEAST_SAMPLE and voxels < points / 8:
            found.append(
                f"A grid of {voxel_side(sample, header.grid):g} merges {points} of the points checked "
                f"into {voxels}: choose a --grid-size."
            )
    if Loss.COLOR in header.losses and sample.has_color:
        values, level = _colors(sample), float(header.color_scale.size)
        values = np.abs(values[values != 0])
        # Nine values in ten lie below the first level. Up to a white of 2, they are merely dark.
        if 255 * level > 2 and _distinct(values) >= _LEAST_SAMPLE and np.quantile(values, 0.9) < level:
            found.append(
                f"Colours far out of range flatten the others, in steps of {level:.3g}: "
                "keep colour exact, with --geometry-quality."
            )
    return found


def _sample(cloud: Cloud) -> Cloud:
    """Markers are sought in many more rows, because they may be nearly all of them."""
    return random_rows(measured(random_rows(cloud, 8 * _SAMPLE)), _SAMPLE)


def _distinct(rows: Array) -> int:
    return len(np.unique(rows, axis=0))


def _colors(cloud: Cloud) -> Array:
    """(n, 3) float64 as stored, but finite."""
    return np.nan_to_num(cloud.stack(CHANNELS).astype(np.float64)).clip(-1e30, 1e30)


def _allowed_move(sample: Cloud, header: Header, shape: Section | None) -> tuple[float, float]:
    """How far a point may move, in the file's units, and the share of the points that may move further."""
    if Loss.GEOMETRY not in header.losses:
        return 0.0, 0.0
    if header.max_error:
        return header.max_error * (1 + 1e-9), 0.0
    pitch = geometry.GeometryParameters.from_bytes(shape.shared).pitch / VOXEL if shape else 1
    floats = [sample[axis] for axis in AXES if sample[axis].dtype.kind == "f"]
    rounding = max((float(np.finfo(c.dtype).eps * np.abs(c).max()) for c in floats), default=0)
    reach = math.sqrt(3) * ((math.ceil(pitch) + 1) * voxel_side(sample, header.grid) + rounding)
    return reach, _DROPPED_SHARE if pitch > 1 else 0.0


def _nearest(queries: Array, targets: Array, reach: float) -> tuple[Array, Array]:
    """As `CellIndex.nearest`, but a query has its distance however many targets are equally near."""
    rows = np.arange(len(targets))
    if not (usable := finite_rows(targets, 1e30)).all():
        rows, targets = rows[usable], targets[usable]
    if not len(targets):
        return np.full(len(queries), np.nan), np.empty((2, 0), np.int64)
    cells = CellIndex.of(targets, reach)
    distances, (query, target) = cells.nearest(queries, True, len(targets))
    unpaired = np.isnan(distances)
    distances[unpaired] = cells.nearest(queries[unpaired], False, len(targets))[0]
    return distances, np.stack([query, rows[target]])


def _color_errors(before: Cloud, after: Cloud, header: Header, paint: Section | None) -> list[str]:
    """The clouds' rows are in pairs."""
    if len(before) < _LEAST_SAMPLE:
        return []
    level = float(header.color_scale.size) if paint else before.white / 255
    wanted = _colors(before) / level
    errors = np.abs(_colors(after) / level - wanted).clip(max=255).mean(axis=0)
    allowed = np.zeros(3)
    if header.losses & (Loss.COLOR | Loss.GEOMETRY):
        step = max(color.ColorParameters.from_bytes(paint.shared).steps) / LEVEL if paint else 0
        allowed += step + _ROUNDING
    if Loss.GEOMETRY in header.losses:
        # A moved point takes its neighbours' colour, which at worst is unrelated to its own.
        allowed += 1.5 * (wanted - np.median(wanted, axis=0)).clip(-255, 255).std(axis=0)
    worst = int(np.argmax(errors - allowed))
    if errors[worst] <= allowed[worst]:
        return []
    return [
        f"{CHANNELS[worst].capitalize()} is off by {errors[worst]:.3g} levels of 255 on average, "
        f"and the stream explains {allowed[worst]:.3g}."
    ]
