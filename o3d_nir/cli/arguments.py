"""Arguments and checks that several commands share."""

from argparse import ArgumentParser, _ActionsContainer
from pathlib import Path

from o3d_nir.errors import UsageError
from o3d_nir.files import check_output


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


def is_folder(source: Path, target: Path) -> bool:
    """A missing input counts as a folder if the output is named like one."""
    return source.is_dir() or not (source.exists() or target.suffix)


def check_target(source: Path, target: Path, force: bool) -> None:
    """Refuse, before any work, an output that cannot or must not be written."""
    if source.exists() and target.exists() and source.samefile(target):
        raise UsageError(f"the output {target} is the input; name another file")
    check_output(target, force)
