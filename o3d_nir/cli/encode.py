"""`o3d-nir encode`."""

import time
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from o3d_nir.api import encode_file, encode_folder
from o3d_nir.cli import arguments, facts
from o3d_nir.codecs.base import Effort
from o3d_nir.errors import UsageError
from o3d_nir.files import check_output, is_nir


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s IN OUT [options]"
    parser.add_argument(
        "input",
        type=Path,
        metavar="IN",
        help="PLY, PCD, LAS, LAZ, KITTI .bin, text, .npy, a folder, or - for stdin",
    )
    parser.add_argument(
        "output", type=Path, metavar="OUT", help="a .nir file, a folder for a folder, or - for stdout"
    )
    # An option that is not given stays out of the namespace, so that it leaves the config's value alone.
    add = parser.add_argument_group(
        "what may be lost",
        "With none of these, decode returns the file, byte for byte.",
        argument_default=SUPPRESS,
    ).add_argument
    add("--quality", type=float, metavar="Q", help="lossy geometry and colour, 1 (smallest) to 9 (best)")
    add(
        "--geometry-quality", type=float, metavar="Q", help="lossy geometry, exact colour for the points kept"
    )
    add("--color-quality", type=float, metavar="Q", help="lossy colour on exact positions")
    add("--bpp", type=float, metavar="B", help="the best quality that fits B bits per input point")
    add(
        "--voxel-size",
        type=float,
        metavar="S",
        help="snap to a grid of S, in the file's units, and merge points that share a voxel",
    )
    add("--any-order", action="store_true", help="rows may change order; implied by the options above")
    add(
        "--max-error",
        type=float,
        metavar="E",
        help="move no point further than E, in the file's units; keep all rows, in order",
    )
    add(
        "--field-error",
        type=_field_error,
        action="append",
        metavar="NAME=E",
        help="move no value of a field further than E, in its units; repeatable, and NAME may be a glob",
    )
    add("--fields", type=arguments.names, metavar="A,B", help="keep only these fields beside x, y, z")
    add("--geometry-only", action="store_true", help="keep no field beside x, y, z")

    arguments.add_columns(parser, default=SUPPRESS)
    method = parser.add_argument_group("how to encode", argument_default=SUPPRESS)
    method.add_argument(
        "--effort", choices=get_args(Effort), help="fast fits no network; max fits for minutes"
    )
    method.add_argument(
        "--config", default=None, metavar="FILE_OR_NAME", help="an Open3D-ML config, such as paper-cpu"
    )
    method.add_argument(
        "--model", type=Path, metavar="FILE", help="start from weights that `o3d-nir train` made"
    )
    arguments.add_set(method)
    method.add_argument("--device", help="where to fit: cpu (the default), cuda or cuda:N")
    method.add_argument("--seed", type=int, metavar="N", help="the seed of the fit (default 0)")
    method.add_argument(
        "--grid-size", type=float, metavar="S", help="the grid that --quality and --bpp start from"
    )
    method.add_argument(
        "--tile-rows", type=int, metavar="N", help="code a larger cloud in tiles of about N rows"
    )
    arguments.add_workers(parser)
    parser.add_argument(
        "--copy",
        action="append",
        default=[],
        metavar="PATTERN",
        help="copy a folder's files that match, unchanged",
    )
    arguments.add_format(parser, "of stdin, where its first bytes do not tell")
    arguments.add_points_only(parser)
    arguments.add_force(parser)
    arguments.add_json(parser)


def _field_error(text: str) -> tuple[str, float]:
    name, _, bound = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(bound)
    raise ArgumentTypeError(f"write NAME=E, as in intensity=2, not {text}")


def run(args: Namespace) -> None:
    start, folder = time.perf_counter(), arguments.is_folder(args.input, args.output)
    if not folder:
        if not (is_nir(args.output) or args.output == arguments.STANDARD):
            raise UsageError(f"the output must be named *.nir, not {args.output}")
        if args.copy:
            raise UsageError("--copy applies to the files of a folder")
        if args.output != arguments.STANDARD:
            check_output(args.output, args.force, args.input)

    from o3d_nir.cli.waiting import progress_bars
    from o3d_nir.config import OPTION_KEYS, parse_overrides

    passed = (*OPTION_KEYS, "config", "model", "force", "points_only", "workers", "scheduler")
    given = {key: value for key, value in vars(args).items() if key in passed}
    if "field_error" in given:
        given["field_error"] = dict(given["field_error"])
    encode: Any = (
        partial(encode_folder, copy=args.copy) if folder else partial(encode_file, format=args.format)
    )
    with progress_bars() as progress:
        summary: Any = encode(
            *arguments.streams(args), overrides=parse_overrides(args.set), progress=progress, **given
        )
    summary = replace(summary, seconds=time.perf_counter() - start)
    facts.report(args, summary, facts.of_folder(summary, "encoded") if folder else facts.of_summary(summary))
