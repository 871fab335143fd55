"""From a file or a cloud in memory to a stream: whole if it is small, and otherwise in tiles."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.container import Stream
from o3d_nir.bitstream.index import open_index
from o3d_nir.bitstream.request import Request
from o3d_nir.cloud import Cloud
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.files import PathLike, atomic_output, check_output, is_nir
from o3d_nir.formats.table import Table
from o3d_nir.jobs.divider import Divider
from o3d_nir.jobs.summary import DISTORTIONS, Summary, Tally
from o3d_nir.jobs.tiling import encode_tiles
from o3d_nir.jobs.workers import IN_PROCESS, Workers
from o3d_nir.progress import Progress, silent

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
        rows = options.tile_rows or _tile_rows(table.head.dtypes)
        made = encode_tiles(file, Divider(table, options, rows, progress, scratch), pool, measure)
    else:
        made = _encode_whole(file, table.whole(), options, progress, measure)
    return Summary.of(
        replace(made, notes=made.notes + options.notes), table.rows, time.perf_counter() - start
    )


def _encode_whole(file: BinaryIO, cloud: Cloud, options: Options, progress: Progress, measure: bool) -> Tally:
    encoded = encode_cloud(cloud, options, progress)
    file.write(encoded.data)
    losses, decoded = Stream.from_bytes(encoded.data).header.losses, encoded.decoded
    quality = None
    if measure and losses & DISTORTIONS and len(decoded):
        from o3d_nir.metrics import compare

        quality = compare(cloud, decoded, d2=False)
    return Tally(len(encoded.data), len(decoded), losses, quality, encoded.dropped, encoded.notes)


def _tile_rows(dtypes: Dtypes) -> int:
    return min(_TILE_ROWS, _TILE_BYTES // sum(dtype.itemsize for _, dtype in dtypes))
