"""From a stream to a file, or to as much of a cloud as a viewer needs, a tile at a time."""

import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from o3d_nir import formats, wire
from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import Header
from o3d_nir.bitstream.index import Index
from o3d_nir.bitstream.replica.files import BytesDiffer, KeptReplica, Replica, suffix_of
from o3d_nir.cloud import CHANNELS, Cloud
from o3d_nir.decoder.levels import has_levels
from o3d_nir.decoder.opening import open_stream
from o3d_nir.decoder.request import MAX_LEVEL, Request, joined
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import PathLike, atomic_output, check_output, is_nir
from o3d_nir.formats import labels
from o3d_nir.formats.table import Table
from o3d_nir.formats.text_layout import TextNotes
from o3d_nir.machine import parallel_map
from o3d_nir.progress import Progress, silent
from o3d_nir.workers import IN_PROCESS, Workers

_PIECE_ROWS = 1 << 19
_LAST_COLORED_LEVEL = 2
_FEW_TILES = 6
"""For a box that meets no more, threads start sooner than workers, and share out the chunks more evenly."""


@dataclass(frozen=True)
class Restored:
    """The rows that were written, and how many of the stream's chunks were read for them."""

    rows: int
    chunks_read: int
    chunks: int
    seconds: float
    notes: tuple[str, ...]
    path: str = ""
    sha256: str | None = None  # of the file, if it is the original byte for byte


def decode_path(
    source: PathLike,
    target: PathLike | None,
    request: Request,
    progress: Progress = silent,
    pool: Workers = IN_PROCESS,
    *,
    force: bool = False,
) -> Restored:
    """With no `target`, the file gets its original's name, beside the stream."""
    start, sha256, notes = time.perf_counter(), None, []
    with open_stream(source) as index:
        path = Path(target or Path(source).with_name(restored_name(Path(source).name, index, request)))
        check_output(path, force, source)
        tiles, replica = request.tiles(index), index.replica
        opened = partial(open_table, index, request, progress, pool, path.resolve().parent)
        if replica and request.is_whole and replica.fits(path.name):
            try:
                with opened() as table:
                    write_replica(replica, table, path, force, source)
                sha256 = replica.originals[0].sha256.hex()
            except BytesDiffer:
                path = path if target else path.with_name(_plain(path.name))
        if not sha256:
            with opened() as table:
                write_table(path, table, force, source)
            notes += _differences(index, request, path)
    read, chunks = (sum(len(tile.entries) for tile in some) for some in (tiles, index.tiles))
    if request.box and read == chunks:
        notes.append("The whole stream had to be read: each of its chunks may hold points in the box.")
    if request.box and not table.rows:
        notes.append("The box holds no point.")
    if request.level and not request.fields and set(CHANNELS) <= index.header.dtypes.keys():
        notes.append("A level has positions only; --fields red,green,blue adds colour, and takes longer.")
    return Restored(table.rows, read, chunks, time.perf_counter() - start, tuple(notes), str(path), sha256)


@contextmanager
def open_table(
    index: Index, request: Request, progress: Progress, pool: Workers, scratch: Path | None
) -> Iterator[Table]:
    """The rows that are asked for, which are decoded as they are taken."""
    if request.is_whole:
        index.check_appendix()
    with tempfile.TemporaryFile(dir=scratch) as woven, tempfile.TemporaryFile(dir=scratch) as spool:
        pieces: Iterable[Cloud] = decoded_tiles(index, request, progress, pool)
        if request.keeps_rows:
            pieces = index.in_order(request.head(index.header), pieces, woven)
        yield Table.passing(pieces, index.rows if request.keeps_rows else None, spool)


def restored_name(name: str, index: Index, request: Request) -> str:
    """That of the file which the stream `name` was made from."""
    stem, replica = PurePath(name).stem, index.replica
    if PurePath(stem).suffix.lower() not in formats.SUFFIXES:
        stem += replica.originals[0].suffix if replica else _suffix_of(index.header)
    return stem if replica and request.is_whole and replica.fits(stem) else _plain(stem)


def original_suffix(stream: PathLike) -> str:
    with open_stream(stream) as index:
        return suffix_of(restored_name("cloud.nir", index, Request()))


def write_cloud(path: Path, cloud: Cloud, force: bool, source: PathLike | None = None) -> None:
    """As its original's very bytes, if it was decoded from an exact stream and has not changed."""
    kept: KeptReplica | None = cloud.source.replica
    if kept and kept.replica.fits(path.name) and kept.is_of(cloud):
        with suppress(BytesDiffer):
            return write_replica(kept.replica, Table.of(cloud), path, force, source)
    return write_table(path, Table.of(cloud), force, source)


def write_replica(
    replica: Replica, table: Table, path: Path, force: bool, source: PathLike | None = None
) -> None:
    """The original's very bytes, and those of its label file."""
    side = labels.destination(table.head, path) if len(replica.originals) > 1 else None
    labels.check_place(path, side, force)
    with ExitStack() as stack:
        file = stack.enter_context(atomic_output(path, force, source))
        outputs: list[Callable[[bytes], object]] = [file.write]
        if side:
            side.parent.mkdir(exist_ok=True)
            outputs.append(stack.enter_context(atomic_output(side, force, source)).write)
        wire.require(len(outputs) == len(replica.originals), "it has a label file and no labels")
        replica.write(table, outputs)
        file.flush()  # a full disk must show before the labels are in place


def write_table(path: Path, table: Table, force: bool, source: PathLike | None = None) -> None:
    if _plain(path.name) != path.name:
        raise InputError(
            f"cannot write {path}: only the whole of an exactly coded COPC file is COPC again; "
            f"name it {_plain(path.name)}"
        )
    formats.write_table(path, table, force=force, source=source)


def _plain(name: str) -> str:
    """A name that does not promise COPC's index."""
    return re.sub(r"(?i)\.copc(?=\.laz$)", ".plain", name)


def _differences(index: Index, request: Request, path: Path) -> list[str]:
    """How a file that an ordinary writer made differs from the original, beyond what was asked for."""
    if not index.replica or not request.is_whole:
        return []
    original = index.replica.originals[0]
    if suffix_of(path.name) == original.suffix:
        return ["Every row and record is back, but the bytes differ from the original's."]
    return [f"Only a {original.suffix} file gets {original.beyond}."] if original.beyond else []


def _suffix_of(header: Header) -> str:
    text = TextNotes.unpack(header.source).suffix
    suffixes = {
        "kitti": ".pcd.bin" if "ring" in header.dtypes else ".bin",
        "text": text if text in formats.SUFFIXES else ".txt",
        **{name: f".{name}" for name in ("las", "pcd", "npy")},
    }
    return suffixes.get(header.source.format, ".ply")


def count_rows(path: PathLike) -> int:
    if not is_nir(path):
        return formats.open_table(path, points_only=True, keeps_rest=True).rows
    with open_stream(path) as index:
        return index.rows


def preview(path: PathLike, rows: int, points_only: bool, progress: Progress, pool: Workers) -> Cloud:
    """At most `rows` rows: a coarse level where there is one, and otherwise rows taken evenly."""
    if type(rows) is not int or rows < 1:
        raise UsageError(f"rows must be a whole number from 1, not {rows!r}")
    if not is_nir(path):
        table = formats.open_table(path, points_only=points_only)
        return table.whole() if table.rows <= rows else _thinned(table.pieces(_PIECE_ROWS), rows)
    with open_stream(path) as index:
        if index.rows <= rows:
            return Request().decode_all(index)
        request = Request()
        if has_levels(index.sections):
            # A surface loses three rows in four a level. Colour costs the whole geometry's time.
            level = next((level for level in range(MAX_LEVEL) if index.rows <= rows * 4**level), MAX_LEVEL)
            colored = level <= _LAST_COLORED_LEVEL and any(
                section.task == Task.COLOR for section in index.sections
            )
            request = Request.of(level=level, fields=CHANNELS if colored else ())
        return _thinned(decoded_tiles(index, request, progress, pool), rows)


def decoded_tiles(index: Index, request: Request, progress: Progress, pool: Workers) -> Iterator[Cloud]:
    head, tiles = request.head(index.header), request.tiles(index)
    progress("decoding", 0, len(tiles))
    few = pool.local and request.box and len(tiles) <= _FEW_TILES
    decoded = (parallel_map if few else pool.map)(request.decode, map(index.load, tiles))
    for done, cloud in enumerate(decoded, 1):
        progress("decoding", done, len(tiles))
        yield head.with_fields(cloud.fields)
    if not tiles:
        yield head


def _thinned(pieces: Iterator[Cloud], most: int) -> Cloud:
    """The `most` rows that draw the lowest random numbers, in their order. A stride would draw stripes."""
    rng, cutoff = np.random.default_rng(0), 1.0
    kept, draws = list[Cloud](), np.empty(0)
    for piece in pieces:
        drawn = rng.random(len(piece))
        rows = drawn < cutoff
        kept, draws = [*kept, piece.take(rows)], np.append(draws, drawn[rows])
        if len(draws) > 2 * most:
            cutoff = np.partition(draws, most)[most]
            kept, draws = [joined(piece.take(slice(0)), kept).take(draws < cutoff)], draws[draws < cutoff]
    return joined(kept[0].take(slice(0)), kept).take(np.sort(np.argsort(draws)[:most]))
