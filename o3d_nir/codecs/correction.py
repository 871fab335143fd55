"""Overfits the multiscale and scan networks to one cloud. No other part of their encoders needs torch."""

import threading
from collections.abc import Sequence

import numpy as np
import torch

from o3d_nir.codecs.base import Job
from o3d_nir.codecs.correctable import RatePenalised
from o3d_nir.codecs.fit_tasks import FitTask, Untrained
from o3d_nir.codecs.multiscale.network import Network
from o3d_nir.codecs.multiscale.networks import (
    ColorNetwork,
    ExactColorNetwork,
    FilterNetwork,
    GeometryNetwork,
    UpsamplingNetwork,
)
from o3d_nir.codecs.scan.networks import ScanNetwork
from o3d_nir.entropy.weights import Weights
from o3d_nir.fitting.loop import Batch, Sampler, Schedule, find_device, fit, one_thread
from o3d_nir.machine import parallel_map

_KINDS = {
    kind.role: kind
    for kind in (GeometryNetwork, UpsamplingNetwork, ColorNetwork, ExactColorNetwork, FilterNetwork)
}


def correct(tasks: Sequence[FitTask], job: Job) -> list[Network]:
    """Each task's network with a new correction."""
    pairs = zip(tasks, learn(tasks, job), strict=True)
    return [task.network.refitted(weights) for task, weights in pairs]


def learn(tasks: Sequence[FitTask], job: Job) -> list[Weights]:
    """What each task adds to its network's prior, if any. The fits run side by side, one thread each."""
    abandoned = threading.Event()

    def progress(stage: str, done: int, total: int) -> None:
        if abandoned.is_set():
            raise KeyboardInterrupt
        job.progress(stage, done, total)

    def run(task: FitTask) -> Weights:
        torch.set_flush_denormal(True)
        device, recipe = find_device(job.device), task.recipe
        module: RatePenalised
        if isinstance(task.network, Untrained):
            name = task.network.name
            module = ScanNetwork(
                task.network.hidden, task.worth, recipe.divisor, job.seed, task.network.prior
            )
        else:
            role = task.network.prior.role
            name, module = (
                role.name.replace("_", " "),
                _KINDS[role](task.network, task.worth, recipe.divisor),
            )
        schedule = Schedule(task.steps, recipe.learning_rate)
        fit(module.to(device), sampler(task, device), schedule, job.seed, f"fitting {name}", progress)
        return module.correction()

    with one_thread():
        return parallel_map(run, tasks, on_exit=abandoned.set)


def sampler(task: FitTask, device: torch.device) -> Sampler:
    """Draws batches from a task's traces."""
    columns = zip(*(trace.samples for trace in task.traces), strict=True)
    inputs, targets = (torch.from_numpy(np.concatenate(column)).to(device) for column in columns)

    def sample(generator: torch.Generator) -> Batch:
        rows = torch.randint(len(inputs), (task.recipe.batch,), generator=generator, device=device)
        return inputs.index_select(0, rows), targets.index_select(0, rows)

    return sample
