"""Arguments and checks that several commands share."""

import sys
from argparse import ArgumentParser, Namespace, _ActionsContainer
from pathlib import Path
from typing import BinaryIO

from o3d_nir.errors import UsageError

STANDARD = Path("-")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_force(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace output that exists")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_points_only(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--points-only", action="store_true", help="accept a mesh or the like, and drop all but its points"
    )


def add_columns(parser: ArgumentParser, default: str | None = None) -> None:
    parser.add_argument(
        "--columns",
        type=names,
        default=default,
        metavar="A,B",
        help="name the columns of a .bin, an array or plain text",
    )


def add_format(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--format", metavar="SUFFIX", help=f"the format {purpose}, such as bin or xyz")


def streams(args: Namespace) -> tuple[Path | BinaryIO, Path | BinaryIO]:
    """The input and the output, with stdin and stdout for a dash."""
    if args.output == STANDARD and sys.stdout.isatty():
        raise UsageError("stdout is a terminal; redirect it, or name a file")
    return (
        sys.stdin.buffer if args.input == STANDARD else args.input,
        sys.stdout.buffer if args.output == STANDARD else args.output,
    )


def add_workers(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "where a folder's files and a huge cloud's tiles are worked on"
    ).add_argument
    add("--workers", type=int, metavar="N", help="local processes (default: one a core, as memory allows)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://127.0.0.1:8786")


def add_set(parser: _ActionsContainer) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a config key; may be repeated",
    )


def is_folder(source: Path, target: Path | None) -> bool:
    """A missing input counts as a folder if the output is named like one."""
    if STANDARD in (source, target):
        return False
    return source.is_dir() or not (source.exists() or (target or source).suffix)
