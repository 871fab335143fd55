"""`o3d-nir decode`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from o3d_nir import formats
from o3d_nir.api import decode
from o3d_nir.cli import arguments
from o3d_nir.cli.output import show_facts


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="IN.nir")
    parser.add_argument(
        "output",
        type=Path,
        metavar="OUT",
        help=f"its suffix chooses the format: {' '.join(formats.SUFFIXES)}",
    )
    parser.add_argument(
        "--fields", type=arguments.names, metavar="A,B", help="write only these fields beside x, y, z"
    )
    arguments.add_force(parser)


def run(args: Namespace) -> None:
    start = time.perf_counter()
    arguments.check_target(args.input, args.output, args.force)
    formats.check_writable(args.output)

    from o3d_nir.cli.waiting import announce_compiling

    with announce_compiling():
        cloud = decode(args.input)
    if args.fields is not None:
        cloud = cloud.select(args.fields)
    formats.write(args.output, cloud, force=args.force)
    seconds = time.perf_counter() - start
    show_facts([("wrote", str(args.output)), ("rows", f"{len(cloud):,}"), ("time", f"{seconds:.1f} s")])
