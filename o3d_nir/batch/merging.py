"""The rows of all of an archive's streams, or of a box in them, as one file."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from o3d_nir import formats
from o3d_nir.batch.archive import Archive, not_as_archived
from o3d_nir.batch.survey import is_cloud
from o3d_nir.cloud import Cloud
from o3d_nir.decoder.files import Restored, decoded_tiles, write_table
from o3d_nir.decoder.opening import open_stream
from o3d_nir.decoder.request import Request
from o3d_nir.errors import InputError
from o3d_nir.files import PathLike, check_output
from o3d_nir.formats.columns import unscaled
from o3d_nir.formats.table import Table
from o3d_nir.progress import Progress, silent
from o3d_nir.workers import Workers


def merge_folder(
    source: PathLike, target: PathLike, request: Request, force: bool, progress: Progress, pool: Workers
) -> Restored:
    """The file gets what surrounds the first stream's table."""
    start, archive, path = time.perf_counter(), Archive.open(Path(source)), Path(target)
    check_output(path, force)
    if path.resolve().is_relative_to(archive.root.resolve()):
        raise InputError(f"cannot write {target}: it is inside {source}; name a file outside")
    if gaps := archive.gaps() + archive.tree.failures:
        raise InputError(gaps[0])
    heads, met, read, chunks = {}, [], 0, 0
    for name in archive.streams:
        with open_stream(archive.root / name) as index:
            heads[name], needed = (
                request.head(index.header),
                sum(len(tile.entries) for tile in request.tiles(index)),
            )
            met += [name] * bool(needed)
            read, chunks = read + needed, chunks + sum(len(tile.entries) for tile in index.tiles)
    if not heads:
        raise InputError(f"{source} holds no .nir file")
    head = _common_head({name: heads[name] for name in met or archive.streams[:1]})

    def pieces() -> Iterator[Cloud]:
        yield head
        for done, name in enumerate(met, 1):
            if not archive.is_intact(name):
                raise InputError(not_as_archived(archive.root / name))
            with open_stream(archive.root / name) as index:
                for piece in decoded_tiles(index, request, silent, pool):
                    fields = piece.fields if head.scaling else unscaled(piece)
                    yield head.with_fields({key: fields[key] for key in head.fields})
            progress("decoding", done, len(met))

    with tempfile.TemporaryFile(dir=path.resolve().parent) as spool:
        table = Table.passing(pieces(), None, spool)
        write_table(path, table, force, archive.root / next(iter(met or heads)))
    notes = [f"The rows come from {len(met):,} of {len(heads):,} streams."]
    if copied := [name for name in archive.files if name not in heads and is_cloud(archive.root / name)]:
        notes.append(f"Clouds that were copied are not among them: {len(copied):,}, such as {copied[0]}.")
    notes += ["The box holds no point."] * bool(request.box and not table.rows)
    return Restored(table.rows, read, chunks, time.perf_counter() - start, tuple(notes), str(path))


def _common_head(heads: dict[str, Cloud]) -> Cloud:
    """Tiles of a survey often have their own offsets, and then only their positions agree."""
    (first, head), *others = heads.items()
    alike = all(other.scaling == head.scaling for _, other in others)

    def dtypes(cloud: Cloud) -> dict[str, object]:
        return {key: column.dtype for key, column in (cloud.fields if alike else unscaled(cloud)).items()}

    for name, other in others:
        if differing := sorted({key for key, _ in dtypes(head).items() ^ dtypes(other).items()}):
            raise InputError(
                f"{first} and {name} differ in {', '.join(differing)}; choose others with --fields"
            )
        if differing := sorted(
            {key for key, _ in formats.units(head).items() ^ formats.units(other).items()}
        ):
            raise InputError(
                f"{first} and {name} store {', '.join(differing)} in different units; "
                "choose other fields with --fields"
            )
        if formats.crs_data(other.source) != formats.crs_data(head.source):
            raise InputError(
                f"{first} and {name} have different coordinate systems, so they cannot be merged"
            )
    head = replace(head, source=formats.reordered(head.source))
    return head if alike else Cloud(unscaled(head), None, head.source)
