"""`o3d-nir decode`."""

import re
import time
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from o3d_nir import formats
from o3d_nir.api import decode_file, decode_folder
from o3d_nir.cli import arguments, facts
from o3d_nir.errors import UsageError
from o3d_nir.files import check_output


def add_arguments(parser: ArgumentParser) -> None:
    # argparse would take the value in `--box -inf,0,5,9` for an option.
    parser._negative_number_matcher = re.compile(r"-(\.?\d|inf)")
    parser.usage = "%(prog)s IN [OUT] [options]"
    add = parser.add_argument
    add("input", type=Path, metavar="IN", help="a .nir file, a folder, or - for stdin")
    add(
        "output",
        type=Path,
        nargs="?",
        metavar="OUT",
        help=f"a folder, - for stdout, or a file with one of the suffixes {' '.join(formats.SUFFIXES)} "
        "(default: IN without .nir)",
    )
    add("--fields", type=arguments.names, metavar="A,B", help="write only these fields beside x, y, z")
    add(
        "--box",
        type=arguments.names,
        metavar="X0,Y0,Z0,X1,Y1,Z1",
        help="only the points between two corners, in the file's units; z may be left out",
    )
    add(
        "--level",
        type=int,
        default=0,
        metavar="L",
        help="a preview: a point for each cube of 2^L voxels a side",
    )
    arguments.add_format(parser, "of stdout, if not the original's")
    arguments.add_workers(parser)
    arguments.add_force(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    start, folder = time.perf_counter(), arguments.is_folder(args.input, args.output)
    if folder and not args.output:
        raise UsageError(
            f"{args.input} is a folder; name a folder to restore it to, or a file to merge it into"
        )
    folder = folder and (args.output.is_dir() or args.output.suffix.lower() not in formats.SUFFIXES)
    if args.output not in (None, arguments.STANDARD) and not folder:
        check_output(args.output, args.force, args.input)
        formats.check_writable(args.output)

    from o3d_nir.cli.waiting import progress_bars

    given = {key: getattr(args, key) for key in ("box", "level", "fields", "force", "workers", "scheduler")}
    decode: Any = decode_folder if folder else partial(decode_file, format=args.format)
    with progress_bars() as progress:
        result: Any = decode(*arguments.streams(args), progress=progress, **given)
    result = replace(result, seconds=time.perf_counter() - start)
    facts.report(args, result, facts.of_folder(result, "decoded") if folder else facts.of_restored(result))
