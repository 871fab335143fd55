"""`o3d-nir verify`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from o3d_nir.api import verify
from o3d_nir.cli import arguments, facts


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "input", type=Path, metavar="X.nir|ARCHIVE", help="is decoded whole; nothing is written"
    )
    parser.add_argument(
        "original", type=Path, nargs="?", metavar="ORIGINAL", help="the file or folder that was encoded"
    )
    arguments.add_columns(parser)
    arguments.add_workers(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    from o3d_nir.cli.waiting import progress_bars

    given = {key: getattr(args, key) for key in ("columns", "workers", "scheduler")}
    with progress_bars() as progress:
        verified = verify(args.input, args.original, progress=progress, **given)
    facts.report(args, verified, facts.of_verified(verified, bool(args.original)))
