"""One grid for all the clouds of a folder, so that their decoded points agree with each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low

import numpy as np

from o3d_nir import formats
from o3d_nir.cloud import Cloud
from o3d_nir.encoder.files import Input, encode_into
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.plan import LEAST_LOSSY_ROWS
from o3d_nir.encoder.summary import Summary
from o3d_nir.errors import InputError, NirError
from o3d_nir.files import atomic_output
from o3d_nir.formats.splats import is_splats
from o3d_nir.formats.table import Table
from o3d_nir.metrics.markers import measured
from o3d_nir.progress import Progress
from o3d_nir.spatial.grids import looks_like_degrees, suited_grid, voxel_side
from o3d_nir.workers import Workers

_SURVEYED, _SURVEYED_ROWS = 32, 500_000
_COARSEST = 8
"""How many times coarser than a cloud's own grid its folder's may be."""


def with_one_grid(options: Options, count: int, load: Callable[[int], Cloud]) -> Options:
    """`options` with the `grid_size` that suits `count` clouds. One that cannot be loaded has no say."""
    if not options.needs_grid:
        return options
    sides: list[float] = []
    for i in np.linspace(0, count - 1, min(count, _SURVEYED)).round().astype(int).tolist():
        try:
            sides += filter(None, [_own_side(load(i))])
        except NirError:
            continue
    # Too fine a grid costs bytes, but too coarse a one costs the cloud.
    sides = [side for side in sides if side <= 4 * min(sides)]
    return replace(options, grid_size=median_low(sides)) if sides else options


def with_grid_of_files(options: Options, paths: Sequence[Path], points_only: bool) -> Options:
    def load(number: int) -> Cloud:
        columns = options.columns if formats.may_lack_names(paths[number]) else None
        return _start(formats.open_table(paths[number], points_only=points_only, columns=columns))

    return with_one_grid(options, len(paths), load)


def encode_member(
    given: Input,
    target: Path,
    options: Options,
    shares_grid: bool,
    progress: Progress,
    pool: Workers,
    *,
    source: Path | None,
    force: bool = False,
    measure: bool = False,
) -> Summary:
    """One cloud of many into its stream."""
    if shares_grid and options.grid_size:
        check_grid_of_table(given.table, options.grid_size)
    with atomic_output(target, force, source) as file:
        return encode_into(file, given, options, progress, pool, scratch=target.parent, measure=measure)


def check_grid_of_table(table: Table, grid_size: float) -> None:
    """Refuse a cloud that its folder's grid would crush, such as one in other units."""
    if (side := _own_side(_start(table))) and grid_size > _COARSEST * side:
        raise InputError(
            f"the folder's grid of {grid_size:g} is too coarse for points {side:g} apart; "
            "encode this file apart, or choose a --grid-size"
        )


def _start(table: Table) -> Cloud:
    """The first piece that holds enough points beside markers."""
    pieces = map(measured, table.pieces(_SURVEYED_ROWS))
    return next((piece for piece in pieces if len(piece) >= LEAST_LOSSY_ROWS), table.head)


def _own_side(cloud: Cloud) -> float | None:
    """None for a cloud that gets no grid."""
    if is_splats(cloud):
        return None
    if len(measured(cloud)) < LEAST_LOSSY_ROWS or formats.in_degrees(cloud) or looks_like_degrees(cloud):
        return None
    return voxel_side(cloud, suited_grid(cloud)[0])
