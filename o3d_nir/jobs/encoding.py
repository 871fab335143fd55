"""From a file or a cloud in memory to a stream: whole if it is small, and otherwise in tiles."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.index import open_index
from o3d_nir.bitstream.request import Request
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.files import PathLike, atomic_output, check_output, is_nir
from o3d_nir.formats.table import Table
from o3d_nir.jobs.tiling import Tiler
from o3d_nir.jobs.workers import IN_PROCESS, Workers
from o3d_nir.progress import Progress, silent
from o3d_nir.summary import Measured, Summary, summarize

_TILE_ROWS, _TILE_BYTES = 1_000_000, 1 << 26
_WHOLE_TILES = 3
"""A cloud of up to this many tiles' worth is coded whole."""

Dtypes = Iterable[tuple[str, np.dtype]]


def is_huge(rows: int, dtypes: Dtypes, options: Options) -> bool:
    """Whether a cloud is coded in tiles."""
    return rows > (options.tile_rows or _WHOLE_TILES * _tile_rows(dtypes))


def encode_path(
    source: PathLike,
    target: PathLike,
    options: Options,
    progress: Progress = silent,
    pool: Workers = IN_PROCESS,
    *,
    force: bool = False,
    points_only: bool = False,
) -> Summary:
    start = time.perf_counter()
    check_output(target, force)
    table = open_table(source, points_only)
    with atomic_output(target, force) as file:
        # The system's temporary folder may be small, or be memory.
        summary = encode_into(file, table, options, progress, pool, scratch=Path(target).resolve().parent)
    return replace(
        summary, ratio=Path(source).stat().st_size / summary.bytes, seconds=time.perf_counter() - start
    )


def open_table(path: PathLike, points_only: bool = False) -> Table:
    """A cloud's file, to be read in pieces. A .nir file is decoded whole."""
    if not is_nir(path):
        return formats.open_table(path, points_only=points_only)
    with open_index(path) as index:
        return Table.of(Request().decode_all(index))


def encode_into(
    file: BinaryIO,
    table: Table,
    options: Options,
    progress: Progress,
    pool: Workers,
    *,
    scratch: Path | None = None,
    measure: bool = True,
) -> Summary:
    """Without `measure`, the summary gives no quality."""
    start = time.perf_counter()
    if is_huge(table.rows, table.head.dtypes, options):
        with ExitStack() as files:
            rows = options.tile_rows or _tile_rows(table.head.dtypes)
            tiled = Tiler(table, options, rows, progress, pool, scratch, files).encode(measure)
            tiled.joiner.write(file)
            size, losses = tiled.joiner.size, tiled.joiner.header.losses
        quality = Measured.merge(tiled.measured, losses)
        return Summary.of(
            size, (table.rows, tiled.rows), losses, quality, time.perf_counter() - start, tiled.notes
        )
    cloud = table.whole()
    encoded = encode_cloud(cloud, options, progress)
    file.write(encoded.data)
    return summarize(cloud, encoded, time.perf_counter() - start, measure=measure)


def _tile_rows(dtypes: Dtypes) -> int:
    return min(_TILE_ROWS, _TILE_BYTES // sum(dtype.itemsize for _, dtype in dtypes))
