"""`o3d-nir encode`."""

import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from o3d_nir.api import is_nir, read
from o3d_nir.cli import arguments, facts
from o3d_nir.cli.output import show_facts, show_json
from o3d_nir.encoder.interface import Effort
from o3d_nir.errors import UsageError
from o3d_nir.files import atomic_output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="IN", help="PLY, PCD, LAS, LAZ, KITTI .bin, text or .npy")
    parser.add_argument("output", type=Path, metavar="OUT.nir")
    # An option that is not given stays out of the namespace, so that it leaves the config's value alone.
    add = parser.add_argument_group(
        "what may be lost",
        "With none of these, decode returns every row and field, in order, bit for bit.",
        argument_default=SUPPRESS,
    ).add_argument
    add("--quality", type=float, metavar="Q", help="lossy geometry and colour, 1 (smallest) to 9 (best)")
    add(
        "--geometry-quality", type=float, metavar="Q", help="lossy geometry, exact colour for the points kept"
    )
    add("--color-quality", type=float, metavar="Q", help="lossy colour on exact positions")
    add("--bpp", type=float, metavar="B", help="the best quality that fits B bits per input point")
    add("--voxel-size", type=float, metavar="S", help="snap to a grid of S, merging points in one voxel")
    add("--any-order", action="store_true", help="rows may change order; implied by the options above")
    add("--max-error", type=float, metavar="E", help="move no point further than E; keep all rows, in order")
    add("--fields", type=arguments.names, metavar="A,B", help="keep only these fields beside x, y, z")
    add("--geometry-only", action="store_true", help="keep no field beside x, y, z")

    method = parser.add_argument_group("how to encode", argument_default=SUPPRESS)
    method.add_argument("--effort", choices=get_args(Effort), help="how long to search for a smaller file")
    method.add_argument("--config", default=None, metavar="FILE_OR_NAME", help="an Open3D-ML config")
    arguments.add_set(method)
    method.add_argument("--device", help="where to fit: cpu (the default), cuda or cuda:N")
    method.add_argument("--seed", type=int, metavar="N", help="the seed of the fit (default 0)")
    arguments.add_points_only(parser)
    arguments.add_force(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    start = time.perf_counter()
    if not is_nir(args.output):
        raise UsageError(f"the output must be named *.nir, not {args.output}")
    arguments.check_target(args.input, args.output, args.force)

    from o3d_nir.cli.waiting import announce_compiling, progress_bars
    from o3d_nir.config import OPTION_KEYS, load_options, parse_overrides
    from o3d_nir.encoder.encode import encode_cloud
    from o3d_nir.summary import summarize

    given = {key: value for key, value in vars(args).items() if key in OPTION_KEYS}
    options = load_options(args.config, parse_overrides(args.set), **given)
    with announce_compiling(), progress_bars() as progress:
        cloud = read(args.input, points_only=args.points_only)
        input_bytes = args.input.stat().st_size
        encoded = encode_cloud(cloud, options, progress)
    with atomic_output(args.output, args.force) as file:
        file.write(encoded.data)
    summary = summarize(cloud, encoded, time.perf_counter() - start, input_bytes)
    if args.json:
        show_json(summary)
    else:
        show_facts([("wrote", str(args.output)), *facts.of_summary(summary)])
