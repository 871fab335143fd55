"""`o3d-nir ablate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from o3d_nir import extras
from o3d_nir.cli import arguments
from o3d_nir.cli.bench import make_folder, qualities
from o3d_nir.codecs.base import Effort
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import check_output


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="IN", help="a cloud with colour")
    add(
        "--out",
        type=Path,
        default="ablation",
        metavar="FOLDER",
        help="for the table and the plot (default: ablation)",
    )
    add(
        "--qualities",
        type=qualities,
        default=[1, 3, 5],
        metavar="Q,Q",
        help="each takes seven fits (default: 1,3,5)",
    )
    add(
        "--effort",
        choices=get_args(Effort),
        default="fast",
        help="the length of a fit (default: fast, a quarter of the config's steps)",
    )
    add(
        "--config",
        default="paper-cpu",
        metavar="FILE_OR_NAME",
        help="the networks to vary (default: paper-cpu)",
    )
    arguments.add_set(parser)
    add("--device", help="where to fit: cpu (the default), cuda or cuda:N")
    arguments.add_force(parser)


def run(args: Namespace) -> None:
    extras.require("torch", "ablate")
    from o3d_nir.api import read
    from o3d_nir.bench.ablation import Point, ablate, plot
    from o3d_nir.bench.results import write_csv
    from o3d_nir.cli.waiting import progress_bars
    from o3d_nir.codecs.base import Job
    from o3d_nir.codecs.coordinate.color_encoder import NIRAttributeEncoder
    from o3d_nir.codecs.coordinate.geometry_encoder import NIRGeometryEncoder
    from o3d_nir.config import load_options, parse_overrides

    given = {"device": args.device} if args.device else {}
    rates = [load_options(args.config, parse_overrides(args.set), quality=q, **given) for q in args.qualities]
    geometry, attribute = rates[0].geometry, rates[0].attribute
    if not isinstance(geometry, NIRGeometryEncoder) or not isinstance(attribute, NIRAttributeEncoder):
        raise UsageError("the ablations need a config with NIRGeometry and NIRAttribute, such as paper-cpu")
    cloud = read(args.input)
    if not cloud.has_color:
        raise InputError(f"the ablations need a cloud with colour, and {args.input} has none")
    make_folder(args.out)
    table, picture = args.out / "ablation.csv", args.out / "ablation.png"
    for path in (table, picture):
        check_output(path, args.force)
    points = []
    with progress_bars() as progress:
        jobs = [Job(rate.quality, args.effort, rate.device, rate.seed, progress) for rate in rates]
        for point in ablate(cloud, geometry, attribute, jobs, progress):
            points.append(point)
            write_csv(table, Point, points)  # an interrupted run keeps its points
    plot(points, picture)
    print(f"Wrote {table} and {picture}")
