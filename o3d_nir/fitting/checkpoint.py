"""The checkpoint of a fit: a safetensors file, which holds arrays only and so cannot run code.

Users keep these files, so every later release must read version 1. docs/paper.md lists its entries.
"""

import signal
import threading
import time
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from o3d_nir.errors import InputError
from o3d_nir.files import atomic_output, reporting
from o3d_nir.fitting.adam import Adam

VERSION = 1

_SECONDS_BETWEEN_SAVES = 30


class Checkpoint:
    """The state of a fit between two steps. A fit that resumes from it ends as if it had never stopped.

    As a context, it holds Ctrl-C back until the step is whole and saved.
    """

    def __init__(self, path: Path, adam: Adam, generator: torch.Generator) -> None:
        self.path, self.adam, self.generator = path, adam, generator
        self._saved_at = time.monotonic()
        self._interrupted = False

    def __enter__(self) -> Self:
        with reporting("write", self.path.parent):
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
        with reporting("read", self.path):
            data = self.path.read_bytes()
        try:
            entries = load(data)
            if (version := int(entries["version"])) <= VERSION:
                return self._restore(entries, steps)
        except (SafetensorError, RuntimeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} is not a checkpoint of this fit; delete it to start anew"
            ) from error
        raise InputError(
            f"{self.path} is a checkpoint of version {version}, and this release reads up to {VERSION}; "
            "upgrade o3d-nir"
        )

    def reach(self, step: int, last: bool) -> None:
        """Save if it is due."""
        stop = self._interrupted
        if stop or last or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            with atomic_output(self.path, force=True) as file:
                file.write(save(self._entries(step)))
            self._saved_at = time.monotonic()
        if stop:
            raise KeyboardInterrupt

    def _vectors(self) -> dict[str, list[Tensor]]:
        """Each is stored as one vector, so that no name inside a torch module is part of the file."""
        adam = self.adam
        return {"parameters": list(adam.parameters), "means": adam.means, "squares": adam.squares}

    def _entries(self, step: int) -> dict[str, Tensor]:
        return {
            "version": torch.tensor(VERSION),
            "step": torch.tensor(step),
            "generator": self.generator.get_state(),
            **{name: parameters_to_vector(tensors).cpu() for name, tensors in self._vectors().items()},
        }

    def _restore(self, entries: dict[str, Tensor], steps: int) -> int:
        step = range(steps + 1).index(int(entries["step"]))
        for name, tensors in self._vectors().items():
            pieces = entries[name].split([tensor.numel() for tensor in tensors])
            for tensor, piece in zip(tensors, pieces, strict=True):
                tensor.copy_(piece.view_as(tensor))
        for count in self.adam.counts:
            count.fill_(step)
        self.generator.set_state(entries["generator"])
        return step

    def _hold(self, *_: object) -> None:
        self._interrupted = True
