"""The one loop that fits a network to a cloud, or to the procedural clouds of a prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from o3d_nir.errors import UsageError
from o3d_nir.progress import Progress, silent

Batch = tuple[Tensor, ...]
Sampler = Callable[[torch.Generator], Batch]


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float


class Fittable(nn.Module, ABC):
    """A network with its loss and optimiser. `forward` takes a batch."""

    @abstractmethod
    def get_loss(self, results: Tensor, batch: Batch) -> Tensor:
        """The scalar to minimise, given `forward`'s results. It includes any penalty on the weights."""

    @abstractmethod
    def get_optimizer(self, schedule: Schedule) -> tuple[Optimizer, LRScheduler]:
        """The optimiser, and the scheduler that advances with each of its steps."""


def fit(
    network: Fittable,
    sample: Sampler,
    schedule: Schedule,
    seed: int,
    stage: str = "fitting",
    progress: Progress = silent,
) -> None:
    """Fit `network` in place, on its device, to the batches that `sample` draws."""
    generator = torch.Generator(next(network.parameters()).device).manual_seed(seed)
    optimizer, scheduler = network.get_optimizer(schedule)
    with torch.enable_grad():
        for step in range(schedule.steps):
            batch = sample(generator)
            optimizer.zero_grad()
            network.get_loss(network(batch), batch).backward()
            optimizer.step()
            scheduler.step()
            progress(stage, step + 1, schedule.steps)


@contextmanager
def one_thread() -> Iterator[None]:
    """Fix the order of floating-point sums, so that a fit does not depend on the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def find_device(name: str) -> torch.device:
    """The named device, or an error: a missing GPU is never replaced by the CPU in silence."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"unknown device {name!r}; use cpu, cuda or cuda:N") from None
    if device.type not in ("cpu", "cuda"):
        raise UsageError(f"unsupported device {name!r}; use cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"device {name} is not available: torch sees {torch.cuda.device_count()} GPUs")
    return device
