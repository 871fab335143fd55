"""The training loop, in one process or in several."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from o3d_nir.errors import UsageError
from o3d_nir.fitting.loop import find_device
from o3d_nir.points2pix import checkpoints, figures
from o3d_nir.points2pix.conditions import bare, generate
from o3d_nir.points2pix.examples import Examples
from o3d_nir.points2pix.experiment import Experiment
from o3d_nir.points2pix.networks.step import Trainer
from o3d_nir.points2pix.pictures import grid
from o3d_nir.points2pix.scores import distances
from o3d_nir.points2pix.subjects import Subject, scored_crop

log = logging.getLogger(__name__)

_SHEET_COLUMNS = 8


def train(experiment: Experiment, board: Callable[[], SummaryWriter] | None = None) -> None:
    """Train to `max_epochs`, from the latest checkpoint if any. A resumed run ends as a whole one does.

    Under torchrun each process takes `batch_size` objects a step, and the first alone writes.
    """
    run, network, logs = experiment.run, experiment.network, experiment.logs
    device = find_device(run.device)
    start = _start(experiment)
    subjects, validation = experiment.subjects("train"), experiment.subjects("val")
    with ExitStack() as stack:
        device, rank, world = stack.enter_context(_processes(device))
        trainer = Trainer(network.train(), run.optimizer, device, run.mixed_precision)
        if start:
            start.restore(network, trainer.optimizers)
            log.info(
                "Resuming from %s, after %d of %d epochs", start.path, start.header.epoch, run.max_epochs
            )
        epochs = range(start.header.epoch if start else 0, run.max_epochs)
        if not epochs:
            log.info("Nothing is left to train; raise max_epochs, or choose another main_log_dir")
            return
        if rank == 0:
            log.info("Training on the %d objects in %s", len(subjects), subjects.folder.parent)
            writer = stack.enter_context(
                board() if board else SummaryWriter(Path(run.train_sum_dir, logs.name))
            )
        steps = -(-len(subjects) // (run.batch_size * world))
        examples = Examples(subjects, network.design, experiment.data.crop, run.augmentation, run.seed)
        keys = _keys(len(subjects), epochs, (steps, world, run.batch_size), rank, run.seed)
        batches = iter(DataLoader(examples, batch_sampler=keys, num_workers=run.num_workers))
        for epoch in epochs:
            torch.manual_seed(int(np.random.default_rng([run.seed, epoch, rank]).integers(2**63)))
            began, history = time.perf_counter(), []
            for done, batch in enumerate(islice(batches, steps), epoch * steps):
                history.append(trainer.step(batch, done, run.max_epochs * steps))
                experiment.progress("training", done + 1, run.max_epochs * steps)
            losses = {
                name: float(torch.stack([step[name] for step in history]).mean()) for name in history[0]
            }
            if not np.isfinite(list(losses.values())).all():
                raise UsageError(f"training diverged in epoch {epoch + 1}; lower pipeline.optimizer.lr")
            if rank:
                continue
            speed = steps * world * run.batch_size / (time.perf_counter() - began)
            for name, value in {**losses, "images_per_second": speed}.items():
                writer.add_scalar(f"train/{name}", value, epoch + 1)
            if (epoch + 1) % run.save_ckpt_freq == 0 or epoch + 1 == run.max_epochs:
                focal = float(subjects[0].intrinsics[1, 1])
                header = checkpoints.Header(experiment.data, network.design, run, epoch + 1, focal)
                path = checkpoints.write(logs, header, network, trainer.optimizers)
                _show(experiment, validation, writer, epoch + 1)
                terms = ", ".join(f"{name} {value:.3f}" for name, value in losses.items())
                log.info("Epoch %d: %s; %.0f images a second; wrote %s", epoch + 1, terms, speed, path)


def _start(experiment: Experiment) -> checkpoints.Checkpoint | None:
    last = checkpoints.latest(experiment.logs)
    if not last and not experiment.ckpt_path:
        return None
    start = experiment.checkpoint()
    if last and not last.samefile(start.path):
        raise UsageError(
            f"training from {start.path} would mix its checkpoints with {last}; choose another main_log_dir"
        )
    return start


@contextmanager
def _processes(device: torch.device) -> Iterator[tuple[torch.device, int, int]]:
    """This process's device and rank, and the number of processes. run_pipeline.py brings its own group."""
    with ExitStack() as stack:
        launched = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
        if device.type == "cuda":
            device = find_device(f"cuda:{os.environ['LOCAL_RANK'] if launched else device.index or 0}")
            stack.enter_context(torch.cuda.device(device))
        if launched:
            distributed.init_process_group(distributed.get_default_backend_for_device(device))
            stack.callback(distributed.destroy_process_group)
        if distributed.is_initialized():
            yield device, distributed.get_rank(), distributed.get_world_size()
        else:
            yield device, 0, 1


def _keys(
    count: int, epochs: range, shape: tuple[int, int, int], rank: int, seed: int
) -> Iterator[list[tuple[int, int]]]:
    """One process's batches. An epoch wraps round to fill `shape`: steps, processes and examples."""
    for epoch in epochs:
        order = np.resize(np.random.default_rng([seed, epoch]).permutation(count), shape)
        for batch in order[:, rank]:
            yield [(epoch, int(index)) for index in batch]


def _show(experiment: Experiment, validation: Sequence[Subject], writer: SummaryWriter, epoch: int) -> None:
    design = experiment.network.design
    places = figures.spread(len(validation), _SHEET_COLUMNS)
    views = [scored_crop(validation[place], experiment.data.crop, design.size) for place in places]
    real, fake = [view.picture for view in views], [generate(experiment.network, view) for view in views]
    sheet = grid([real, [bare(view, design) for view in views], fake])
    writer.add_image("val/samples", sheet, epoch, dataformats="HWC")
    measured = list(map(distances, real, fake, strict=True))
    for name in measured[0]:
        writer.add_scalar(f"val/{name}", np.mean([one[name] for one in measured]), epoch)
