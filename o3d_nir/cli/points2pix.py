"""`o3d-nir points2pix`: what `o3d-nir run` does for Points2Pix, on machines that have no Open3D-ML."""

from argparse import ArgumentParser, Namespace

from o3d_nir.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("job", choices=("train", "test"))
    add("-c", "--config", required=True, metavar="FILE_OR_NAME")
    add("--dataset_path", metavar="FOLDER", help="the data set, or its folder in the cache")
    add("--device", help="cpu, cuda or cuda:N")
    arguments.add_set(parser)


def run(args: Namespace) -> None:
    from o3d_nir import config
    from o3d_nir.cli.logs import printing_logs
    from o3d_nir.cli.waiting import progress_bars
    from o3d_nir.points2pix.evaluation import evaluate
    from o3d_nir.points2pix.experiment import Experiment
    from o3d_nir.points2pix.training import train

    sections = config.read_config(args.config)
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
