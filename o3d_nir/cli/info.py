"""`o3d-nir info`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from o3d_nir.api import info
from o3d_nir.cli import arguments, facts
from o3d_nir.cli.output import say, show_facts, show_json, show_table
from o3d_nir.errors import InputError, StreamError

if TYPE_CHECKING:
    from o3d_nir.decoder.info import Info


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", type=Path, nargs="+", metavar="X.nir|FOLDER", help="several get a line each"
    )
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    if len(args.inputs) == 1 and not args.inputs[0].is_dir():
        (show_json if args.json else _show_one)(info(args.inputs[0]))
        return
    streams, failed = {}, 0
    for path in _streams(args.inputs):
        try:
            streams[str(path)] = info(path)
        except (InputError, StreamError) as error:
            say(str(error))
            failed += 1
    (show_json if args.json else _show_many)(streams)
    if failed:
        raise InputError(f"{failed:,} of the files failed")


def _streams(paths: Sequence[Path]) -> Iterator[Path]:
    from o3d_nir.batch.archive import Archive

    for path in paths:
        if not path.is_dir():
            yield path
        elif names := Archive.open(path).streams:
            yield from (path / name for name in names)
        else:
            raise InputError(f"{path} holds no .nir file")


def _show_one(stream: Info) -> None:
    show_facts(facts.of_stream(stream))
    print()
    rows = [
        (label, f"{size:,}", f"{size / stream.size:.1%}") for label, size in stream.sections.items() if size
    ]
    show_table([("section", "bytes", "share"), *rows], left=1)


def _show_many(streams: dict[str, Info]) -> None:
    shown = ("bounds", "scale", "CRS", "losses")
    rows: list[Sequence[str]] = [("file", *shown, "rows", "bytes")]
    for name, stream in streams.items():
        lines = dict(facts.of_stream(stream))
        rows.append((name, *(lines[label] for label in shown), f"{stream.rows:,}", f"{stream.size:,}"))
    corners = [corner for stream in streams.values() for corner in stream.bounds or ()]
    bounds = [list(map(end, zip(*corners, strict=True))) for end in (min, max)] if corners else None
    totals = (f"{sum(getattr(stream, key) for stream in streams.values()):,}" for key in ("rows", "size"))
    show_table([*rows, (f"all {len(streams):,}", facts.spell_bounds(bounds), "", "", "", *totals)], left=5)
