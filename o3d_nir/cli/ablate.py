"""`o3d-nir ablate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from o3d_nir.cli import arguments
from o3d_nir.encoder.interface import Effort
from o3d_nir.errors import UsageError
from o3d_nir.files import check_output


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="IN", help="a cloud with colour")
    add("--out", type=Path, default=Path("ablation"), metavar="FOLDER", help="(default: ablation)")
    add("--qualities", type=float, nargs="+", default=[1, 3, 5], metavar="Q", help="(default: 1 3 5)")
    add("--effort", choices=get_args(Effort), default="fast", help="(default: fast, a quarter of the steps)")
    add("--config", default="paper-cpu", metavar="FILE_OR_NAME", help="(default: paper-cpu)")
    arguments.add_set(parser)
    add("--device", help="where to fit: cpu (the default), cuda or cuda:N")
    arguments.add_force(parser)


def run(args: Namespace) -> None:
    from o3d_nir.api import read
    from o3d_nir.bench.ablation import Point, ablate, plot
    from o3d_nir.bench.results import write_csv
    from o3d_nir.cli.waiting import announce_compiling, progress_bars
    from o3d_nir.config import load_options, parse_overrides
    from o3d_nir.encoder.coordinate_color import NIRAttributeEncoder
    from o3d_nir.encoder.coordinate_geometry import NIRGeometryEncoder
    from o3d_nir.encoder.interface import Job

    given = {"device": args.device} if args.device else {}
    rates = [load_options(args.config, parse_overrides(args.set), quality=q, **given) for q in args.qualities]
    geometry, attribute = rates[0].geometry, rates[0].attribute
    if not isinstance(geometry, NIRGeometryEncoder) or not isinstance(attribute, NIRAttributeEncoder):
        raise UsageError("the ablations need a config with NIRGeometry and NIRAttribute, such as paper-cpu")
    cloud = read(args.input)
    args.out.mkdir(parents=True, exist_ok=True)
    table, picture = args.out / "ablation.csv", args.out / "ablation.png"
    for path in (table, picture):
        check_output(path, args.force)
    points = []
    with announce_compiling(), progress_bars() as progress:
        jobs = [Job(rate.quality, args.effort, rate.device, rate.seed, progress) for rate in rates]
        for point in ablate(cloud, geometry, attribute, jobs):
            points.append(point)
            write_csv(table, Point, points)  # an interrupted run keeps its points
    plot(points, picture)
    print(f"Wrote {table} and {picture}")
