"""Finds what a table's row order means, and from that how to lay its columns out as series."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Columns
from o3d_nir.codecs.scan import form_search
from o3d_nir.codecs.scan.forms import Form
from o3d_nir.codecs.scan.neighbours import fine_cells
from o3d_nir.codecs.scan.plan import MAX_LEVEL, Layout, Plan, axes_of
from o3d_nir.codecs.scan.sensor import is_lidar
from o3d_nir.codecs.scan.sweeps import as_sweep
from o3d_nir.kernels.keys import distinct
from o3d_nir.spatial.gaps import bounded, gaps_by_lag, mean_gap
from o3d_nir.spatial.grids import occupied

LEAST_ROWS = 128
"""Fewer rows cannot pay for a description of their order."""

_EARLY = re.compile(r"time|^t$|return|ring|laser|channel|scan_?dir|edge_?of|source_?id", re.IGNORECASE)
"""Fields that tell of a pulse, and so help to predict where it lands. Other fields follow from that place."""

_MOST_TRACKS, _LONGEST_STRIDE = 256, 4096


def plain_plan(chunk: Columns) -> tuple[Plan, dict[int, Array]]:
    """Each column as it is. Also returns the series of each."""
    chosen, series = _apart(dict(enumerate(map(form_search.plain, chunk.columns))))
    return Plan(Layout(), chosen), series


def plan(chunk: Columns, searches: bool) -> tuple[Plan, dict[int, Array]]:
    """The plan that suits the chunk, and the series of each column.

    Without `searches`, no neighbours will be sought among positions that the chunk itself holds.
    """
    if chunk.rows < LEAST_ROWS // 4:
        return plain_plan(chunk)
    axes = axes_of(chunk.fields)
    layout = _arrange(chunk) if axes and chunk.rows >= LEAST_ROWS else Layout()
    key = form_search.choose(chunk.columns[layout.early[0]]) if layout.tracks else None
    order = layout.order(chunk.rows, key.integers if key else None)
    columns = [column[order] for column in chunk.columns]
    positions = [columns[axis] for axis in axes] if chunk.voxels is None else list(chunk.voxels.T)

    sweep = as_sweep(positions) if axes else None
    formed = {k: form_search.choose(column) for k, column in enumerate(columns) if not (sweep and k in axes)}
    if key:
        # The key's series gives the order, so it is itself in the table's.
        formed[layout.early[0]] = key
    chosen, series = _apart(formed)
    if not axes or (searches and not (sweep and len(columns) == len(axes))):
        layout = replace(layout, levels=(_level(positions[:2]), _level(positions)))
    if sweep:
        chosen |= dict(zip(axes, sweep.forms, strict=False))
        series |= {axes[0]: sweep.rays.steps, axes[1]: sweep.rays.ranges}
        return Plan(layout, chosen, sweep.motion, sweep.sensor, sweep.misses), series
    return Plan(replace(layout, stride=_stride(positions) if axes else 0), chosen), series


def has_rings(chunk: Columns) -> bool:
    """Whether its rows run round a lidar's rings, one ring after another."""
    axes = axes_of(chunk.fields)
    return bool(axes) and is_lidar([chunk.columns[axis] for axis in axes])


def _apart(formed: dict[int, form_search.Formed]) -> tuple[dict[int, Form], dict[int, Array]]:
    return {k: one.form for k, one in formed.items()}, {k: one.integers for k, one in formed.items()}


def _arrange(chunk: Columns) -> Layout:
    """The early columns, and the tracks among which the rows take turns, if they do."""
    early = [k for k, (name, _) in enumerate(chunk.fields) if _EARLY.search(name)]
    positions = [chunk.columns[axis] for axis in axes_of(chunk.fields)]
    layouts = [Layout(tuple(early))]
    if is_lidar(positions):
        return layouts[0]
    head = [position[: 1 << 14] for position in positions]
    for k in early:
        if (
            chunk.columns[k].dtype.kind in "iu"
            and 1 < len(distinct(chunk.columns[k][: 1 << 14])) <= _MOST_TRACKS
        ):
            layouts.append(Layout((k, *(other for other in early if other != k)), tracks=True))
    gaps = gaps_by_lag(head, _MOST_TRACKS)
    layouts.append(Layout(tuple(early), interleave=int(gaps.argmin()) + 1))

    def gap(layout: Layout) -> float:
        key = chunk.columns[layout.early[0]][: 1 << 14] if layout.tracks else None
        order = np.arange(len(head[0]))[layout.order(len(head[0]), key)]
        # Sorting hides the rows that lay between, so it has to gain clearly.
        return mean_gap(head, order[:-1], order[1:]) + 0.5 * (layout is not layouts[0])

    return min(layouts, key=gap)


def _stride(positions: Sequence[Array]) -> int:
    """The width of the raster that the rows fill, or 0."""
    gaps = gaps_by_lag(positions, _LONGEST_STRIDE)
    return int(gaps[4:].argmin()) + 5 if len(gaps) > 4 and gaps[4:].min() < gaps[2] else 0


def _level(axes: Sequence[Array]) -> int:
    """log2 of the side of the cells that hold about three points each."""
    with np.errstate(all="ignore"):
        spans = [
            np.diff(np.percentile(np.nan_to_num(bounded(a[:: len(a) // 512 + 1])), [10, 90]))[0] for a in axes
        ]
    level = int(np.clip(np.frexp(max(spans))[1], 20 - MAX_LEVEL, MAX_LEVEL)) - 16
    cells = np.zeros((len(axes[0]), 3), np.int64)
    for k, axis in enumerate(axes):
        cells[:, k] = fine_cells(axis, level)
    low, high, wanted = 0, 16, occupied(cells, 0) / 2.5
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if occupied(cells, middle) > wanted else (low, middle)
    return level + low
