"""What a long fit leaves on disk: a checkpoint to resume from, and TensorBoard logs."""

import io
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import atomic_output

_SECONDS_BETWEEN_SAVES = 30
_STEPS_BETWEEN_LOGS = 100


class Checkpoint:
    """The state of a fit between two steps. A fit that resumes from it ends as if it had never stopped.

    As a context, it holds Ctrl-C back until the step is whole and saved.
    """

    def __init__(self, path: Path, parts: Mapping[str, Any], generator: torch.Generator) -> None:
        self.path, self.parts, self.generator = path, parts, generator
        self._saved_at = time.monotonic()
        self._interrupted = False

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Only the main thread may handle signals, and a handler that the caller chose stays.
        in_main = threading.current_thread() is threading.main_thread()
        self._holds = in_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._holds:
            signal.signal(signal.SIGINT, self._hold)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._holds:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._interrupted and error is None:
            raise KeyboardInterrupt

    def resume(self, steps: int) -> int:
        """Load the file if there is one. Returns the steps that are done."""
        if not self.path.exists():
            return 0
        file = io.BytesIO(self.path.read_bytes())
        try:
            state = torch.load(file, self.generator.device, weights_only=True)
            for name, part in self.parts.items():
                part.load_state_dict(state[name])
            self.generator.set_state(state["generator"].cpu())
            return range(steps + 1).index(state["step"])
        except (pickle.UnpicklingError, EOFError, RuntimeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} is not a checkpoint of this fit; delete it to start anew"
            ) from error

    def reach(self, step: int, last: bool) -> None:
        """Save if it is due."""
        stop = self._interrupted
        if stop or last or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            state = {name: part.state_dict() for name, part in self.parts.items()}
            with atomic_output(self.path, force=True) as file:
                torch.save({**state, "generator": self.generator.get_state(), "step": step}, file)
            self._saved_at = time.monotonic()
        if stop:
            raise KeyboardInterrupt

    def _hold(self, *_: object) -> None:
        self._interrupted = True


@contextmanager
def training_log(
    folder: Path | None, first: int, steps: int, scheduler: LRScheduler
) -> Iterator[Callable[[int, Tensor], None]]:
    """What records a step's loss and learning rate for TensorBoard, in a fit that has done `first` steps."""
    if folder is None or first == steps:
        yield lambda step, loss: None
        return
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UsageError("log_dir needs TensorBoard; install tensorboard, or set log_dir to null") from None

    def log(step: int, loss: Tensor) -> None:
        if step % _STEPS_BETWEEN_LOGS == 0 or step == steps:
            writer.add_scalar("loss", float(loss), step)
            writer.add_scalar("learning_rate", float(scheduler.get_last_lr()[0]), step)

    with SummaryWriter(str(folder), purge_step=first + 1) as writer:
        yield log
