"""Checkpoints as safetensors files. They hold arrays and JSON only, so loading one cannot run code."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.optim import Optimizer

from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import atomic_output
from o3d_nir.networks.points2pix.design import Count, Design, Positive
from o3d_nir.networks.points2pix.gan import ConditionalGAN
from o3d_nir.points2pix.settings import DataSettings

_FREE_KEYS = (
    "model.lambda_l1",
    "model.lambda_structure",
    "model.lambda_gan",
    "model.close_up",
    "model.keep_border",
    "model.background_weight",
    "model.projection.backend",
)


@dataclass(frozen=True)
class Header:
    """How the networks were made, and for how long. `focal` is the training camera's, in pixels."""

    design: Design
    data: DataSettings
    focal: Positive
    epoch: Count


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header

    @classmethod
    def open(cls, path: Path) -> Self:
        """A file, or the latest one in a log folder."""
        file = latest(path) if path.is_dir() else path
        if not file or not file.is_file():
            raise InputError(f"there is no checkpoint {'in' if path.is_dir() else 'at'} {path}; train first")
        with _reading(file) as content:
            return cls(file, msgspec.json.decode(content.metadata()["points2pix"], type=Header))

    def network(self) -> ConditionalGAN:
        """The networks that the file describes."""
        # With no storage until the shapes are seen to match, a false header cannot exhaust the memory.
        with torch.device("meta"):
            network = ConditionalGAN(self.header.design)
        with _reading(self.path) as content:
            network.load_state_dict(_group(content, "network"), assign=True)
        return network.float()

    def restore(self, network: ConditionalGAN, optimizers: Sequence[Optimizer] = ()) -> None:
        """Load the weights into networks of the same design, and the moments into their optimisers."""
        saved, given = _flat(asdict(self.header.design)), _flat(asdict(network.design))
        for key, value in saved.items():
            if value != given[key] and key not in _FREE_KEYS:
                raise UsageError(
                    f"{self.path} was trained with {key} {value}, not {given[key]}; "
                    "set that key, or choose another main_log_dir"
                )
        with _reading(self.path) as content:
            network.load_state_dict(_group(content, "network"))
            for number, optimizer in enumerate(optimizers):
                state = {}
                for place, weights in enumerate(optimizer.param_groups[0]["params"]):
                    if not (own := _group(content, f"optimizer{number}.{place}")):
                        continue  # the discriminator has none during the generator's head start
                    # The fused step walks raw memory, so each moment needs the layout of its weights.
                    moments = {
                        key: torch.empty_like(weights).copy_(own[key]) for key in ("exp_avg", "exp_avg_sq")
                    }
                    state[place] = {**moments, "step": own["step"]}
                optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def latest(folder: Path) -> Path | None:
    """The last checkpoint in a log folder, or in its `checkpoint` folder."""
    files = [*folder.glob("ckpt_*.safetensors"), *folder.glob("checkpoint/ckpt_*.safetensors")]
    return max(files, key=lambda path: (len(path.name), path.name), default=None)


def write(logs: Path, header: Header, network: ConditionalGAN, optimizers: Sequence[Optimizer]) -> Path:
    tensors = {f"network.{key}": value for key, value in network.state_dict().items()}
    for number, optimizer in enumerate(optimizers):
        for place, own in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{number}.{place}.{key}": value for key, value in own.items()}
    # A checkpoint gets passed on, so it names none of its maker's folders.
    header = replace(header, data=replace(header.data, dataset_path=None, cache_dir=DataSettings.cache_dir))
    path = logs / "checkpoint" / f"ckpt_{header.epoch:05}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as file:
        packed = {key: value.cpu().contiguous() for key, value in tensors.items()}
        file.write(save(packed, {"points2pix": json.dumps(asdict(header))}))
    return path


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as content:
            yield content
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a Points2Pix checkpoint") from error


def _group(content: Any, name: str) -> dict[str, Tensor]:
    prefix, keys = f"{name}.", content.keys()
    return {key.removeprefix(prefix): content.get_tensor(key) for key in keys if key.startswith(prefix)}


def _flat(keys: Mapping[str, Any], prefix: str = "model") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        flat |= _flat(value, f"{prefix}.{key}") if isinstance(value, dict) else {f"{prefix}.{key}": value}
    return flat
