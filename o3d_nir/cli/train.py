"""`o3d-nir train`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from o3d_nir.api import train
from o3d_nir.cli import arguments, facts

_OPTIONS = {
    "quality": (float, "Q", "train for this lossy quality (default: for exact coding)"),
    "max_error": (float, "E", "train for this error bound"),
    "effort": (str, "default|max", "how long each epoch fits"),
    "config": (str, "FILE_OR_NAME", "an Open3D-ML config, which may give any other option of encode"),
    "model": (Path, "FILE", "other weights to start from"),
    "device": (str, "DEVICE", "cpu (the default), cuda or cuda:N"),
    "seed": (int, "N", "chooses the sample, and seeds the fit (default 0)"),
    "epochs": (int, "N", "fits in all, each to a new sample of the clouds (default 1)"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="FOLDER", help="clouds like those that you will encode, or an archive")
    add("output", type=Path, metavar="OUT.safetensors", help="for `encode --model`; resumed if it exists")
    for name, (kind, metavar, purpose) in _OPTIONS.items():
        add(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=purpose, default=SUPPRESS)
    arguments.add_columns(parser, default=SUPPRESS)
    arguments.add_set(parser)
    add("--force", action="store_true", help="start anew, and replace the checkpoint")
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    from o3d_nir.cli.waiting import progress_bars
    from o3d_nir.config import parse_overrides

    given = {key: value for key, value in vars(args).items() if key in (*_OPTIONS, "columns", "force")}
    with progress_bars() as progress:
        done = train(args.input, args.output, overrides=parse_overrides(args.set), progress=progress, **given)
    lines = [
        ("clouds", f"{done.clouds:,}"),
        ("epochs", str(done.epochs)),
        ("networks", ", ".join(done.networks) or "none"),
    ]
    facts.report(args, done, iter([*lines, *facts.ending(done)]))
