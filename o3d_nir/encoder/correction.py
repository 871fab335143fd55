"""Overfits the multiscale networks to one cloud. This is the only part of their encoder that needs torch."""

import threading
from collections.abc import Sequence

import numpy as np
import torch

from o3d_nir.bitstream.multiscale.network import Network
from o3d_nir.encoder.interface import Job
from o3d_nir.encoder.lessons import Lesson
from o3d_nir.networks.fitting import Batch, Sampler, Schedule, find_device, fit, one_thread
from o3d_nir.networks.multiscale_color import ColorNetwork, ExactColorNetwork, FilterNetwork
from o3d_nir.networks.multiscale_geometry import GeometryNetwork, UpsamplingNetwork
from o3d_nir.threads import parallel_map

_KINDS = {
    kind.role: kind
    for kind in (GeometryNetwork, UpsamplingNetwork, ColorNetwork, ExactColorNetwork, FilterNetwork)
}


def correct(lessons: Sequence[Lesson], job: Job) -> list[Network]:
    """Each lesson's network with a new correction. The fits run side by side, one thread each."""
    abandoned = threading.Event()

    def progress(stage: str, done: int, total: int) -> None:
        if abandoned.is_set():
            raise KeyboardInterrupt
        job.progress(stage, done, total)

    def learn(lesson: Lesson) -> Network:
        torch.set_flush_denormal(True)
        device, recipe = find_device(job.device), lesson.recipe
        role = lesson.network.prior.role
        module = _KINDS[role](lesson.network, lesson.worth, recipe.divisor).to(device)
        schedule = Schedule(lesson.steps, recipe.learning_rate)
        fit(
            module,
            sampler(lesson, device),
            schedule,
            job.seed,
            f"fitting {role.name.replace('_', ' ')}",
            progress,
        )
        return Network(lesson.network.prior, module.correction())

    with one_thread():
        return parallel_map(learn, lessons, on_exit=abandoned.set)


def sampler(lesson: Lesson, device: torch.device) -> Sampler:
    """Draws batches from a lesson's traces."""
    columns = zip(*(trace.samples for trace in lesson.traces), strict=True)
    inputs, targets = (torch.from_numpy(np.concatenate(column)).to(device) for column in columns)

    def sample(generator: torch.Generator) -> Batch:
        rows = torch.randint(len(inputs), (lesson.recipe.batch,), generator=generator, device=device)
        return inputs.index_select(0, rows), targets.index_select(0, rows)

    return sample
