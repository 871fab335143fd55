"""Overfits the multiscale and scan networks to one cloud. No other part of their encoders needs torch."""

import threading
from collections.abc import Sequence

import numpy as np
import torch

from o3d_nir.bitstream.multiscale.network import Network
from o3d_nir.bitstream.weights import Weights
from o3d_nir.encoder.interface import Job
from o3d_nir.encoder.lessons import Blank, Lesson
from o3d_nir.networks.fitting import Batch, Sampler, Schedule, find_device, fit, one_thread
from o3d_nir.networks.multiscale import Priced
from o3d_nir.networks.multiscale_color import ColorNetwork, ExactColorNetwork, FilterNetwork
from o3d_nir.networks.multiscale_geometry import GeometryNetwork, UpsamplingNetwork
from o3d_nir.networks.scan import ScanNetwork
from o3d_nir.threads import parallel_map

_KINDS = {
    kind.role: kind
    for kind in (GeometryNetwork, UpsamplingNetwork, ColorNetwork, ExactColorNetwork, FilterNetwork)
}


def correct(lessons: Sequence[Lesson], job: Job) -> list[Network]:
    """Each lesson's network with a new correction."""
    pairs = zip(lessons, learn(lessons, job), strict=True)
    return [Network(lesson.network.prior, weights) for lesson, weights in pairs]


def learn(lessons: Sequence[Lesson], job: Job) -> list[Weights]:
    """What each lesson adds to its network's prior, if any. The fits run side by side, one thread each."""
    abandoned = threading.Event()

    def progress(stage: str, done: int, total: int) -> None:
        if abandoned.is_set():
            raise KeyboardInterrupt
        job.progress(stage, done, total)

    def run(lesson: Lesson) -> Weights:
        torch.set_flush_denormal(True)
        device, recipe = find_device(job.device), lesson.recipe
        module: Priced
        if isinstance(lesson.network, Blank):
            name = lesson.network.name
            module = ScanNetwork(lesson.network.hidden, lesson.worth, recipe.divisor, job.seed)
        else:
            role = lesson.network.prior.role
            name, module = (
                role.name.replace("_", " "),
                _KINDS[role](lesson.network, lesson.worth, recipe.divisor),
            )
        schedule = Schedule(lesson.steps, recipe.learning_rate)
        fit(module.to(device), sampler(lesson, device), schedule, job.seed, f"fitting {name}", progress)
        return module.correction()

    with one_thread():
        return parallel_map(run, lessons, on_exit=abandoned.set)


def sampler(lesson: Lesson, device: torch.device) -> Sampler:
    """Draws batches from a lesson's traces."""
    columns = zip(*(trace.samples for trace in lesson.traces), strict=True)
    inputs, targets = (torch.from_numpy(np.concatenate(column)).to(device) for column in columns)

    def sample(generator: torch.Generator) -> Batch:
        rows = torch.randint(len(inputs), (lesson.recipe.batch,), generator=generator, device=device)
        return inputs.index_select(0, rows), targets.index_select(0, rows)

    return sample
