"""`o3d-nir compare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from o3d_nir.api import read
from o3d_nir.cli import arguments, facts
from o3d_nir.cli.output import show_facts, show_json
from o3d_nir.errors import InputError
from o3d_nir.files import is_nir


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("original", type=Path, metavar="A", help="the original, in any format or as .nir")
    parser.add_argument("other", type=Path, metavar="B", help="the cloud to judge")
    parser.add_argument(
        "--peak",
        type=float,
        metavar="P",
        help="the peak of D1 and D2 (default: 2^bits - 1 if A is voxelised, else its box's longest side)",
    )
    arguments.add_columns(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    from o3d_nir.decoder.info import declared_losses
    from o3d_nir.formats import may_lack_names
    from o3d_nir.metrics.fields import compare_all

    # Nothing is written, so dropping a mesh's faces loses nothing.
    original, other = (
        read(path, points_only=True, columns=args.columns if may_lack_names(path) else None)
        for path in (args.original, args.other)
    )
    declared = declared_losses(args.other) if is_nir(args.other) else None
    quality = compare_all(original, other, args.peak, declared=declared)
    if args.json:
        show_json(quality)
    else:
        show_facts(
            [
                ("rows", f"{len(original):,} and {len(other):,}"),
                *facts.of_quality(quality),
                *facts.of_differences(quality),
            ]
        )
    if beyond := [
        name for name, error in quality.fields.items() if error.bound and error.worst > error.bound
    ]:
        raise InputError(f"{args.other} is further from {args.original} than it declares, in {beyond[0]}")
