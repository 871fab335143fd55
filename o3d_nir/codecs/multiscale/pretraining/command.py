"""The command that trains priors. Its defaults are the settings of the shipped ones."""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from o3d_nir.codecs.correctable import Correctable
from o3d_nir.codecs.multiscale.networks import (
    ColorNetwork,
    ExactColorNetwork,
    FilterNetwork,
    GeometryNetwork,
    UpsamplingNetwork,
)
from o3d_nir.codecs.multiscale.pretraining.feed import Feed, FeedSettings
from o3d_nir.codecs.multiscale.pretraining.trainees import PriorNetwork, PriorNetworks
from o3d_nir.fitting.loop import Schedule, find_device, fit, one_thread

GROUPS: dict[str, dict[type[Correctable], tuple[int, ...]]] = {
    "occupancy": {GeometryNetwork: (192, 128, 64)},
    "upsampling": {UpsamplingNetwork: (384, 256, 128)},
    "color": {ColorNetwork: (128, 128, 64), FilterNetwork: (64, 64)},
    "exact_color": {ExactColorNetwork: (128, 128, 64)},
}
"""Networks that must be trained together, with their hidden widths."""


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m o3d_nir.training", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the .prior files")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--steps", type=int, default=26_000)
    parser.add_argument("--clouds", type=int, default=260)
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--pool-gb", type=float, default=2, help="memory for each network's samples")
    parser.add_argument("--workers", type=int, default=max((os.cpu_count() or 1) - 1, 1))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    if any(options.out.glob("*.prior")):
        parser.error(f"{options.out} already holds priors, which streams may need; name an empty folder")
    options.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(options.seed)
    torch.set_float32_matmul_precision("high" if options.device != "cpu" else "highest")
    trainees = [
        PriorNetwork(kind, hidden) for group in options.only for kind, hidden in GROUPS[group].items()
    ]
    ensemble = PriorNetworks(trainees).to(find_device(options.device))
    plan = FeedSettings(options.steps, options.clouds, options.batch, int(options.pool_gb * 1e9))
    started = time.monotonic()

    def after_step(stage: str, done: int, total: int) -> None:
        feed.reach(done)
        if done % max(total // 20, 1) == 0 or done == total:
            for trainee in trainees:
                for earlier in options.out.glob(f"{trainee.role.name}-*.prior"):
                    earlier.unlink()
                trainee.prior().save(options.out)
            losses = (
                f"{s.role.name} {loss:.4f}"
                for s, loss in zip(trainees, ensemble.losses.tolist(), strict=True)
            )
            print(f"step {done}/{total}, {time.monotonic() - started:.0f} s:", ", ".join(losses), flush=True)

    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers, which already fill the cores
    context = multiprocessing.get_context("spawn")
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(options.workers, context) as workers,
        one_thread(),
    ):
        feed = Feed(trainees, workers, Path(folder), options.seed, plan)
        feed.reach(0)
        schedule = Schedule(plan.steps, 3e-3)
        fit(ensemble, feed.draw, schedule, options.seed, progress=after_step)
        workers.shutdown(cancel_futures=True)
