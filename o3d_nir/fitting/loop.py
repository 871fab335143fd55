"""The one loop that fits a network to a cloud, or to the procedural clouds of a prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from o3d_nir.errors import UsageError
from o3d_nir.fitting.adam import BETA1, Adam, AdamSettings
from o3d_nir.fitting.checkpoint import Checkpoint
from o3d_nir.progress import Progress, silent

_STEPS_BETWEEN_LOGS = 100


@contextmanager
def training_log(
    folder: Path | None, first: int, steps: int
) -> Iterator[Callable[[int, Tensor, Tensor], None]]:
    """What records a step with its loss and learning rate, in a fit that has done `first` of its `steps`."""
    if folder is None or first == steps:
        yield lambda step, loss, rate: None
        return
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UsageError("log_dir needs TensorBoard; install tensorboard, or set log_dir to null") from None

    def log(step: int, loss: Tensor, rate: Tensor) -> None:
        if step % _STEPS_BETWEEN_LOGS == 0 or step == steps:
            writer.add_scalar("loss", float(loss), step)
            writer.add_scalar("learning_rate", float(rate), step)

    with SummaryWriter(str(folder), purge_step=first + 1) as writer:
        yield log


Batch = tuple[Tensor, ...]
Sampler = Callable[[torch.Generator], Batch]

_EAGER_STEPS = 3


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float


@dataclass(frozen=True)
class Runtime:
    """What a long fit may add.

    A `checkpoint` file is resumed if it exists, so its name must stand for one fit. `log_dir` gets
    TensorBoard logs. `mixed_precision` uses bfloat16 where the device computes in it. `cuda_graph` replays a
    recorded step on a GPU; it needs batches of one shape, and a step in which Python never reads a
    tensor's value.
    """

    checkpoint: Path | None = None
    log_dir: Path | None = None
    mixed_precision: bool = False
    cuda_graph: bool = False


class Fittable(ABC, nn.Module):
    """A network with its loss and optimiser. `forward` takes a batch."""

    @abstractmethod
    def get_loss(self, results: Tensor, batch: Batch) -> Tensor:
        """The scalar to minimise, given `forward`'s results. It includes any penalty on the weights."""

    @abstractmethod
    def adam_settings(self, schedule: Schedule) -> AdamSettings:
        """How this network descends."""

    def get_optimizer(self, schedule: Schedule) -> tuple[Optimizer, LRScheduler]:
        """What takes the steps of `fit` in a loop of the caller's. Step the scheduler after the optimiser."""
        settings = self.adam_settings(schedule)
        optimizer = (torch.optim.AdamW if settings.decoupled else torch.optim.Adam)(
            self.parameters(),
            schedule.learning_rate,
            (BETA1, settings.beta2),
            settings.epsilon,
            settings.weight_decay,
            fused=True,
        )
        return optimizer, LambdaLR(optimizer, settings.share)

    def learned(self) -> Iterator[nn.Parameter]:
        """Those that its loss depends on."""
        return (tensor for name, tensor in self.named_parameters() if not name.startswith("attribute."))

    def after_step(self, done: float) -> None:
        """Called without gradients after each step, with the share of the fit that is done.

        A fit that resumes repeats the last call, which must bring back all state beside the parameters.
        """


def fit(
    network: Fittable,
    sample: Sampler,
    schedule: Schedule,
    seed: int,
    stage: str = "fitting",
    progress: Progress = silent,
    runtime: Runtime = Runtime(),
) -> None:
    """Fit `network` in place, on its device, to the batches that `sample` draws."""
    device = next(network.parameters()).device
    generator = torch.Generator(device).manual_seed(seed)
    adam = Adam(
        [tensor for tensor in network.learned() if tensor.requires_grad], network.adam_settings(schedule)
    )
    network.zero_grad()
    halved = runtime.mixed_precision and has_bfloat16(device)

    def descend() -> Tensor:
        batch = sample(generator)
        with torch.enable_grad():
            with torch.autocast(device.type, torch.bfloat16, enabled=halved, cache_enabled=False):
                results = network(batch)
            loss = network.get_loss(results.float(), batch)
            loss.backward()
        adam.step()
        return loss.detach()

    with ExitStack() as stack:
        take_step = descend
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            take_step = _replayed(descend, generator).__next__ if runtime.cuda_graph else descend
        stack.enter_context(torch.no_grad())
        checkpoint, first = None, 0
        if runtime.checkpoint:
            checkpoint = stack.enter_context(Checkpoint(runtime.checkpoint, adam, generator))
            if first := checkpoint.resume(schedule.steps):
                network.after_step(first / schedule.steps)
        log = stack.enter_context(training_log(runtime.log_dir, first, schedule.steps))
        for step in range(first + 1, schedule.steps + 1):
            adam.rate.fill_(schedule.learning_rate * adam.settings.share(step - 1))
            loss = take_step()
            network.after_step(step / schedule.steps)
            log(step, loss, adam.rate)
            if checkpoint:
                checkpoint.reach(step, last=step == schedule.steps)
            progress(stage, step, schedule.steps)


def _replayed(descend: Callable[[], Tensor], generator: torch.Generator) -> Iterator[Tensor]:
    """The losses of successive steps. A small network's step is all launch time, which a CUDA graph saves."""
    # The first steps create cuBLAS's workspace, which cannot be recorded.
    stream = torch.cuda.Stream()
    for _ in range(_EAGER_STEPS):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            loss = descend()
        torch.cuda.current_stream().wait_stream(stream)
        yield loss
    graph = torch.cuda.CUDAGraph()
    if torch.__version__ < "2.14":  # from then on, a graph registers the generators that it meets
        graph.register_generator_state(generator)
    with torch.cuda.graph(graph, stream=stream):
        loss = descend()
    while True:
        graph.replay()
        yield loss


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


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
