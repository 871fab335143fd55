"""`o3d-nir points2pix`: what `o3d-nir run` does for Points2Pix, on machines that have no Open3D-ML."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from o3d_nir.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.epilog = "A first try, which needs no data: o3d-nir points2pix train -c points2pix-toy"
    add("job", choices=("train", "test"), help="train or resume; or score the latest checkpoint")
    add(
        "-c",
        "--config",
        required=True,
        metavar="FILE_OR_NAME",
        help="points2pix-toy, points2pix-kitti-cpu, points2pix-kitti, points2pix-sunrgbd, a YAML file, "
        "or a checkpoint or its log folder, to go on with the config that it holds",
    )
    add("--dataset_path", metavar="FOLDER", help="the data set, or its folder in the cache")
    add("--device", help="cpu, cuda or cuda:N (default: cpu)")
    arguments.add_set(parser)


def run(args: Namespace) -> None:
    from o3d_nir import config
    from o3d_nir.cli.waiting import printing_logs, progress_bars
    from o3d_nir.points2pix.checkpoints import SUFFIX, Checkpoint, latest
    from o3d_nir.points2pix.evaluation import evaluate
    from o3d_nir.points2pix.experiment import Experiment
    from o3d_nir.points2pix.training import train

    path = Path(args.config)
    is_checkpoint = path.suffix == SUFFIX or latest(path)
    sections = Checkpoint.open(path).config() if is_checkpoint else config.read_config(args.config)
    named = {"dataset.dataset_path": args.dataset_path, "pipeline.device": args.device}
    given = {key: value for key, value in named.items() if value}
    for key, value in (given | config.parse_overrides(args.set)).items():
        config.set_key(sections, key, value)
    with progress_bars() as progress, printing_logs():
        experiment = Experiment.from_config(sections, progress)
        if args.job == "train":
            train(experiment)
        else:
            evaluate(experiment)
