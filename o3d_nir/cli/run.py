"""`o3d-nir run`, with the arguments of Open3D-ML's scripts/run_pipeline.py."""

import pprint
import random
import runpy
import shlex
import sys
import traceback
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from o3d_nir.cli import arguments
from o3d_nir.cli.waiting import printing_logs
from o3d_nir.errors import InputError, NirError, UsageError
from o3d_nir.files import dataset_folder

_KINDS = ("dataset", "model", "pipeline")
_SPLITS = ("train", "training", "val", "valid", "validation", "test")
_KEYS = {
    "dataset": ["dataset.name"],
    "model": ["model.name"],
    "pipeline": ["pipeline.name"],
    "dataset_path": ["dataset.dataset_path"],
    "points_only": ["dataset.points_only"],
    "ckpt_path": ["model.ckpt_path"],
    "mode": ["model.mode"],
    "device": ["model.device", "pipeline.device"],
    "seed": [f"{kind}.seed" for kind in _KINDS],
    **{
        name: [f"pipeline.{name}"]
        for name in ("device_ids", "split", "max_epochs", "batch_size", "main_log_dir", "force")
    },
}
"""The config keys that each argument sets."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s torch -c CONFIG [--dataset_path FOLDER] [--split test] [--SECTION.KEY VALUE ...]"
    parser.epilog = (
        "These are the arguments of Open3D-ML's scripts/run_pipeline.py. Any config key can be given too. "
        "To compress a folder: o3d-nir run torch -c multiscale --dataset_path scans --split test "
        "--pipeline.quality 5"
    )
    parser.set_defaults(unknown=[])
    add = parser.add_argument
    add("framework", choices=("torch", "pytorch", "PyTorch"), metavar="torch", help="the only framework")
    add(
        "-c",
        "--cfg_file",
        metavar="CONFIG",
        help="a YAML or Python file, or a config that ships, such as multiscale, kitti or randlanet-folder",
    )
    add("--dataset_path", metavar="FOLDER", help="where the dataset is")
    add(
        "--split",
        choices=_SPLITS,
        default="train",
        metavar="train|test",
        help="train (the default) fits and keeps checkpoints; test writes the results, such as .nir files",
    )
    add("--ckpt_path", metavar="PATH", help="a checkpoint to start from")
    add("--main_log_dir", metavar="FOLDER", help="where logs and checkpoints go (default: logs)")
    add("--device", type=lambda name: "cuda" if name == "gpu" else name, help="cpu, cuda or cuda:N")
    add("--device_ids", type=int, nargs="+", metavar="N", help="which CUDA device")
    add("--max_epochs", type=int, metavar="N", help="how long a model with epochs trains")
    add("--batch_size", type=int, metavar="N", help="the samples in one of its steps")
    add("--seed", type=int, metavar="N", help="seeds every part (default: the config's, or 0)")
    arguments.add_points_only(parser)
    arguments.add_force(parser)

    add = parser.add_argument_group("in place of the config's sections").add_argument
    for kind in _KINDS:
        add(f"-{kind[0]}", f"--{kind}", metavar="NAME", help=f"a registered {kind}")
        add(f"--cfg_{kind}", type=Path, metavar="FILE", help=f"a YAML file of the {kind}'s keys")

    # Accepted for the script's sake, which uses all but the first only on several devices.
    for name in ("mode", "node_rank", "host", "port"):
        parser.add_argument(f"--{name}", help=SUPPRESS)
    parser.add_argument("--nodes", type=int, default=1, help=SUPPRESS)
    parser.add_argument("--backend", choices=("gloo", "nccl"), help=SUPPRESS)


def run(args: Namespace) -> None:
    if args.nodes != 1 or len(args.device_ids or ()) > 1:
        raise UsageError("o3d-nir run uses one device; to compress on many machines, set pipeline.scheduler")
    sections = _sections(args)

    from o3d_nir import api
    from o3d_nir.cli.waiting import progress_bars
    from o3d_nir.host.registry import find
    from o3d_nir.host.stock import is_stock

    api.register()
    classes = {kind: find(kind, sections[kind]["name"]) for kind in _KINDS}
    if is_stock(classes["pipeline"]) and classes["model"].__module__.startswith("o3d_nir."):
        names = [sections[kind]["name"] for kind in ("pipeline", "model")]
        raise UsageError(
            "{} cannot run {}; choose PointCloudCompression or PointsToImage with -p".format(*names)
        )
    for kind, cls in classes.items():
        if is_stock(cls):
            _prepare_stock(kind, cls, sections[kind])
    _seed(sections)
    stock = [cls.__name__ for cls in (classes["model"], classes["pipeline"]) if is_stock(cls)]
    with (
        progress_bars() as progress,
        printing_logs(),
        _explaining(stock, sections["pipeline"].get("main_log_dir")),
    ):
        dataset = classes["dataset"](**sections["dataset"])
        pipeline = classes["pipeline"](classes["model"](**sections["model"]), dataset, **sections["pipeline"])
        pipeline.progress = progress
        # The host's own pipelines write these texts to TensorBoard.
        texts = {kind: pprint.pformat(keys, indent=2) for kind, keys in sections.items()}
        pipeline.cfg_tb = {"readme": "", "cmd_line": shlex.join(sys.argv), **texts}
        try:
            (pipeline.run_test if args.split == "test" else pipeline.run_train)()
        except NirError as error:  # from a data loader's worker, it comes wrapped in its traceback
            error.args = (str(error).rpartition(f"{type(error).__name__}: ")[2].strip(),)
            raise


@contextmanager
def _explaining(stock: list[str], logs: str | None) -> Iterator[None]:
    """The host's classes check little of their input, so what they raise becomes one line, and a file."""
    try:
        yield
    except NirError:
        raise
    except Exception as error:
        if not stock:
            raise
        path = Path(logs or "logs", "traceback.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(traceback.format_exc(), errors="backslashreplace")
        cause = "".join(traceback.format_exception_only(error)).strip().splitlines()[-1]
        raise InputError(
            f"{stock[0]} failed ({cause}); check that its keys, such as num_classes and in_channels, "
            f"suit the dataset. The traceback is in {path}"
        ) from error


def _prepare_stock(kind: str, cls: type, keys: dict[str, Any]) -> None:
    """Make the checks that Open3D-ML's own classes leave out."""
    from o3d_nir.fitting.loop import find_device
    from o3d_nir.host.stock import checked_keys

    if "max_epochs" in keys:  # the script sets this key, and no pipeline of the host's reads it
        keys["max_epoch"] = keys.pop("max_epochs")
    keys.update(checked_keys(cls, keys, kind))
    if keys.get("device") and not str(keys["device"]).startswith("xpu"):
        find_device(str(keys["device"]))
    if kind == "dataset":
        keys["dataset_path"] = str(dataset_folder(keys.get("dataset_path")))


def _seed(sections: dict[str, dict[str, Any]]) -> None:
    """The pipeline's seed, or 0, goes to each part that has none, and to the host's global generators."""
    import numpy as np
    import torch

    seed = sections["pipeline"].get("seed") or 0
    for kind, keys in sections.items():
        keys["seed"] = seed if keys.get("seed") is None else keys["seed"]
        if type(keys["seed"]) is not int or not 0 <= keys["seed"] < 2**63:
            raise UsageError(f"{kind}.seed must be a whole number from 0, not {keys['seed']!r}")
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def _sections(args: Namespace) -> dict[str, dict[str, Any]]:
    from o3d_nir import config

    if args.cfg_file and args.cfg_file.endswith(".py"):
        sections = config.sections_of(runpy.run_path(args.cfg_file))
    else:
        sections = config.read_config(args.cfg_file)
    for kind in _KINDS:
        if path := getattr(args, f"cfg_{kind}"):
            sections[kind].update(config.read_section(path))
    for argument, keys in _KEYS.items():
        if (value := getattr(args, argument)) is not None and value is not False:
            for key in keys:
                config.set_key(sections, key, value)
    for key, value in config.parse_overrides(_assignments(args.unknown)).items():
        config.set_key(sections, key, value)
    if not args.cfg_file:
        sections["pipeline"].setdefault("name", "SemanticSegmentation")  # as in the script
    for kind in _KINDS:
        if not sections[kind].get("name"):
            raise UsageError(f"no {kind} is named; give a config with -c, or --{kind} NAME")
    return sections


def _assignments(words: list[str]) -> list[str]:
    """`--section.key value` and `--section.key=value`, each as KEY=VALUE."""
    assignments = []
    remaining = iter(words)
    for word in remaining:
        key, equals, value = word.removeprefix("--").partition("=")
        if not word.startswith("--") or "." not in key:
            raise UsageError(
                f"unknown argument {word}; a config key has its section, as in --pipeline.quality"
            )
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise UsageError(f"{word} needs a value")
        assignments.append(f"{key}={value}")
    return assignments
