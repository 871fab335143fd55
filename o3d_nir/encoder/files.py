"""From a file or a cloud in memory to a stream: whole if it is small, and otherwise in tiles."""

import io
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import Section, Stream
from o3d_nir.bitstream.index import Bounds, Joiner
from o3d_nir.bitstream.replica import making
from o3d_nir.bitstream.replica.files import Original
from o3d_nir.bitstream.replica.section import section_of
from o3d_nir.cloud import Cloud
from o3d_nir.decoder.files import decode_path
from o3d_nir.decoder.opening import open_stream
from o3d_nir.decoder.request import Request
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.hint import precision_note
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.quality_search import fit_quality
from o3d_nir.encoder.resolved import Resolved, needs_search
from o3d_nir.encoder.summary import DISTORTIONS, Summary, Tally
from o3d_nir.encoder.tiles.divider import Divider
from o3d_nir.encoder.tiles.tiling import encode_tiles
from o3d_nir.errors import InputError
from o3d_nir.files import PathLike, atomic_output, check_output, is_nir
from o3d_nir.formats.columns import LABEL
from o3d_nir.formats.table import Table
from o3d_nir.progress import Progress, silent
from o3d_nir.workers import IN_PROCESS, Workers

_TILE_ROWS, _TILE_BYTES = 1_000_000, 1 << 26
_HINT_ROWS = 1 << 18
_WHOLE_TILES = 3
"""A cloud of up to this many tiles' worth is coded whole."""

Dtypes = Iterable[tuple[str, np.dtype]]


@dataclass(frozen=True)
class Input:
    """A table, and the `files` that must come back byte for byte: none, or its own and any label file."""

    table: Table
    files: tuple[Path, ...] = ()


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
    check_output(target, force, source)
    scratch = Path(target).resolve().parent  # the system's temporary folder may be small, or be memory
    with (
        open_input(source, options, points_only, scratch) as given,
        atomic_output(target, force, source) as file,
    ):
        summary = encode_into(file, given, options, progress, pool, scratch=scratch)
    return replace(
        summary, ratio=Path(source).stat().st_size / summary.bytes, seconds=time.perf_counter() - start
    )


@contextmanager
def open_input(
    source: PathLike | Cloud,
    options: Options,
    points_only: bool = False,
    scratch: Path | None = None,
    labels: bool = True,
) -> Iterator[Input]:
    """Without `labels`, a scan's label file is left alone."""
    if isinstance(source, Cloud):
        yield Input(Table.of(source))
    elif is_nir(source):
        with open_stream(source) as index:
            original, names = index.replica.originals[0] if index.replica else None, [*index.header.dtypes]
            if not (original and original.is_repeated):
                yield Input(Table.of(Request().decode_all(index)))
                return
        with tempfile.TemporaryDirectory(prefix=".o3d-nir-", dir=scratch) as folder:
            decode_path(source, restored := Path(folder, f"{Path(source).stem}{original.suffix}"), Request())
            options = replace(options, columns=options.columns or _named_by_user(restored, names))
            with open_input(restored, options, points_only) as given:
                yield given
    else:
        exact = options.is_exact and not points_only
        table = formats.open_table(source, points_only=points_only, keeps_rest=exact, columns=options.columns)
        side = formats.side_file(source)
        if side and not labels:
            table, side = table.map(lambda piece: piece.select(piece.fields.keys() - {LABEL})), None
        yield Input(table, (Path(source), *filter(None, [side])) if exact else ())


def _named_by_user(restored: Path, names: list[str]) -> tuple[str, ...] | None:
    """The columns of a stream's file, if they are not the `names` that the file gets by itself."""
    if not formats.may_lack_names(restored):
        return None
    with suppress(InputError):
        if list(formats.open_table(restored, keeps_rest=True).head.fields) == names:
            return None
    return tuple(name for name in names if name != LABEL or not formats.side_file(restored))


def encode_into(
    file: BinaryIO,
    given: Input,
    options: Options,
    progress: Progress,
    pool: Workers,
    *,
    scratch: Path | None = None,
    measure: bool = True,
    keep: Callable[[Cloud], object] = lambda _: None,
) -> Summary:
    """Without `measure`, the summary gives no quality.

    `keep` gets the decoded cloud, unless it is in tiles.
    """
    start, table = time.perf_counter(), given.table

    def code(target: BinaryIO, asked: Options, keep: Callable[[Cloud], object]) -> Tally:
        resolved = Resolved.of(table, asked)
        own, plain, sections = replace(given, table=resolved.table), resolved.options, resolved.sections
        if is_huge(table.rows, table.head.dtypes, plain):
            rows = plain.tile_rows or _tile_rows(table.head.dtypes)
            divider = Divider(own.table, plain, rows, progress, scratch)
            made = _encode_tiled(target, own, divider, pool, measure, sections)
        else:
            made = _encode_whole(target, own, plain, progress, measure, keep, sections)
        return replace(made, notes=made.notes + resolved.notes, field_error=resolved.errors.bounds)

    if needs_search(table, options):
        made = fit_quality(file, code, options, table.rows, keep, scratch)
    else:
        made = code(file, options, keep)
    notes = [*made.notes, *options.notes]
    if table.doubt:
        notes.append(f"The file comes back exactly, but {table.doubt}.")
    if table.beyond and not given.files:
        notes.append(f"Left out: {table.beyond}.")
    if made.original and not made.original.is_repeated:
        notes.append(
            "Its compressor cannot be repeated: every row and record comes back, but the bytes differ."
        )
    return Summary.of(replace(made, notes=tuple(notes)), table.rows, time.perf_counter() - start)


def _encode_tiled(
    file: BinaryIO, given: Input, divider: Divider, pool: Workers, measure: bool, sections: Sequence[Section]
) -> Tally:
    originals: list[Original] = []
    used: list[Section] = []

    def finish(joiner: Joiner) -> None:
        used.extend(joiner.sections)
        for section in sections:
            joiner.add_section(section)
        if given.files:
            with tempfile.TemporaryFile(dir=divider.scratch) as steps:
                originals.extend(making.write_steps(given.files, given.table, steps))
                joiner.add_replica(originals, steps)

    made = encode_tiles(file, divider, pool, measure, finish)
    table, notes = given.table, made.notes
    if measure:
        notes += precision_note(
            table, lambda: next(table.pieces(_HINT_ROWS)), made.size, used, divider.options
        )
    return replace(made, notes=notes, original=next(iter(originals), None))


def _encode_whole(
    file: BinaryIO,
    given: Input,
    options: Options,
    progress: Progress,
    measure: bool,
    keep: Callable[[Cloud], object],
    sections: Sequence[Section],
) -> Tally:
    cloud = given.table.whole()
    encoded = encode_cloud(cloud, options, progress)
    stream, decoded = encoded.draft.stream, encoded.decoded
    has_geometry = any(section.task == Task.GEOMETRY for section in stream.sections)
    if stream.chunks and not (has_geometry and all(chunk.box for chunk in stream.chunks)):
        bounded = stream.with_section(Bounds.around(decoded.positions).to_section())
        stream = stream if options.bpp and 8 * len(bounded.to_bytes()) > options.bpp * len(cloud) else bounded
    for section in sections:
        stream = stream.with_section(section)
    data, original, losses = stream.to_bytes(), None, stream.header.losses
    if given.files:
        data, original = _with_replica(stream, given, decoded, options)
    file.write(data)
    keep(decoded)
    quality = None
    if measure and losses & DISTORTIONS and len(decoded):
        from o3d_nir.metrics import compare

        quality = compare(cloud, decoded, d2=False)
    notes = encoded.notes + (
        precision_note(given.table, lambda: cloud, len(data), stream.sections, options) if measure else ()
    )
    return Tally(len(data), len(decoded), losses, quality, encoded.dropped, notes, original)


def _with_replica(stream: Stream, given: Input, decoded: Cloud, options: Options) -> tuple[bytes, Original]:
    """Or the file verbatim, if that is smaller."""
    steps = io.BytesIO()
    originals = making.write_steps(given.files, replace(given.table, blocks=Table.of(decoded).blocks), steps)
    data = stream.with_section(section_of(originals, steps.getvalue())).to_bytes()
    # A few bytes more are worth it for a file that would not come back otherwise.
    worth = len(data) + (0 if originals[0].is_repeated else 1024)
    verbatim = making.verbatim_stream(given.files, originals, options.columns or (), worth)
    return (verbatim, replace(originals[0], is_repeated=True)) if verbatim else (data, originals[0])


def _tile_rows(dtypes: Dtypes) -> int:
    return min(_TILE_ROWS, _TILE_BYTES // sum(dtype.itemsize for _, dtype in dtypes))
