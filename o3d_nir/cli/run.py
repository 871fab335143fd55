"""`o3d-nir run`, with the arguments of Open3D-ML's scripts/run_pipeline.py."""

import logging
import pprint
import shlex
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from o3d_nir.cli import arguments
from o3d_nir.errors import UsageError

_KINDS = ("dataset", "model", "pipeline")
_KEYS = {
    "dataset": ["dataset.name"],
    "model": ["model.name"],
    "pipeline": ["pipeline.name"],
    "dataset_path": ["dataset.dataset_path"],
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
    parser.epilog = "Any config key can be given too, as in --pipeline.quality 5."
    parser.set_defaults(unknown=[])
    add = parser.add_argument
    add("framework", choices=("torch", "pytorch", "PyTorch"), metavar="torch")
    add("-c", "--cfg_file", metavar="FILE_OR_NAME", help="a config with all three sections")
    for kind in _KINDS:
        add(f"-{kind[0]}", f"--{kind}", metavar="NAME", help=f"a registered {kind}")
        add(f"--cfg_{kind}", type=Path, metavar="FILE", help=f"a config with the {kind}'s keys alone")
    add("--dataset_path", metavar="FOLDER")
    add("--ckpt_path", metavar="PATH", help="a checkpoint to start from")
    add("--device", type=lambda name: "cuda" if name == "gpu" else name, help="cpu, cuda or cuda:N")
    add("--device_ids", type=int, nargs=1, metavar="N", help="which CUDA device")
    add("--split", default="train", help="test calls run_test, and any other run_train (default: train)")
    add("--mode", help="passed to the model")
    add("--max_epochs", type=int, metavar="N")
    add("--batch_size", type=int, metavar="N")
    add("--main_log_dir", metavar="FOLDER", help="where logs and checkpoints go")
    add("--seed", type=int, metavar="N")
    arguments.add_force(parser)


def run(args: Namespace) -> None:
    sections = _sections(args)

    import torch

    from o3d_nir import api, host
    from o3d_nir.cli.waiting import announce_compiling, progress_bars
    from o3d_nir.networks.fitting import find_device

    api.register()
    dataset_class, model_class, pipeline_class = (host.find(kind, sections[kind]["name"]) for kind in _KINDS)
    if args.device:
        find_device(args.device)
    torch.manual_seed(args.seed or 0)
    with announce_compiling(), progress_bars() as progress:
        # Inside the bars' context, so that log lines appear above the bars.
        logging.basicConfig(level=logging.INFO, format="%(message)s", force=True)
        dataset = dataset_class(**sections["dataset"])
        pipeline = pipeline_class(model_class(**sections["model"]), dataset, **sections["pipeline"])
        pipeline.progress = progress
        # The host's own pipelines write these texts to TensorBoard.
        texts = {kind: pprint.pformat(keys, indent=2) for kind, keys in sections.items()}
        pipeline.cfg_tb = {"readme": "", "cmd_line": shlex.join(sys.argv), **texts}
        if args.split == "test":
            pipeline.run_test()
        else:
            pipeline.run_train()


def _sections(args: Namespace) -> dict[str, dict[str, Any]]:
    from o3d_nir import config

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
