"""Checkpoints as safetensors files. They hold arrays and JSON only, so loading one cannot run code.

Every release opens the checkpoints of all earlier ones. The header's keys and the networks' attribute names
are therefore a format, which docs/points2pix.md describes. To change either, raise `VERSION`, convert older
files as they are read, and add a golden checkpoint beside the earlier ones.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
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
from o3d_nir.points2pix.networks.design import Count, Design, Positive
from o3d_nir.points2pix.networks.gan import ConditionalGAN
from o3d_nir.points2pix.settings import DataSettings, Recipe

VERSION = 1
SUFFIX = ".safetensors"

_METADATA_KEY = "points2pix"
_MOMENTS = ("exp_avg", "exp_avg_sq")
_FREE_KEYS = (
    "model.lambda_l1",
    "model.lambda_structure",
    "model.lambda_gan",
    "model.close_up",
    "model.keep_border",
    "model.background_weight",
    "model.projection.backend",
)
"""The keys that may differ from a checkpoint's, since its weights mean the same under any value of them."""


@dataclass(frozen=True)
class Header:
    """The config that trained the networks, and for how long. `focal` is the data's camera's, in pixels."""

    dataset: DataSettings
    model: Design
    pipeline: Recipe
    epoch: Count
    focal: Positive

    def portable(self) -> Self:
        """Without the folders, the device and the back end of the machine that trained."""
        return replace(
            self,
            dataset=replace(self.dataset, dataset_path=None, cache_dir=DataSettings.cache_dir),
            model=replace(self.model, projection=replace(self.model.projection, backend="torch")),
            pipeline=Recipe(**{field.name: getattr(self.pipeline, field.name) for field in fields(Recipe)}),
        )


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header

    @classmethod
    def open(cls, path: Path) -> Self:
        """A file, or the latest one in a log folder."""
        file = latest(path) if path.is_dir() else path
        if not file or not file.is_file():
            raise InputError(
                f"there is no checkpoint {'in' if path.is_dir() else 'at'} {path}; "
                "training writes them to logs/Points2Pix_<dataset>_torch"
            )
        with _reading(file) as content:
            keys = json.loads(content.metadata()[_METADATA_KEY])
            if (version := msgspec.convert(keys["version"], Count)) <= VERSION:
                return cls(file, msgspec.convert(keys, Header))
        raise InputError(
            f"{file} has checkpoint format {version}, and this o3d-nir reads up to {VERSION}; upgrade it"
        )

    def config(self) -> dict[str, dict[str, Any]]:
        """The three sections of a config that scores or resumes this checkpoint."""
        keys = asdict(self.header)
        model = keys["model"] | {"ckpt_path": str(self.path)}
        return {"dataset": keys["dataset"], "model": model, "pipeline": keys["pipeline"]}

    def network(self) -> ConditionalGAN:
        """The networks that the file describes."""
        network = ConditionalGAN(self.header.model)
        self.restore(network)
        return network

    def restore(self, network: ConditionalGAN, optimizers: Sequence[Optimizer] = ()) -> None:
        """Load the weights into networks of the same design, and Adam's state into their optimisers."""
        saved, given = _flat(asdict(self.header.model)), _flat(asdict(network.design))
        for key, value in saved.items():
            if value != given[key] and key not in _FREE_KEYS:
                raise UsageError(
                    f"{self.path} was trained with {key} {json.dumps(value)}, not {json.dumps(given[key])}; "
                    "set that key, or choose another main_log_dir"
                )
        with _reading(self.path) as content:
            network.load_state_dict(_group(content, "network"))
            if optimizers:
                _restore_adam(content, network, optimizers)


def latest(folder: Path) -> Path | None:
    """The last checkpoint in a log folder, or in its `checkpoint` folder."""
    files = [*folder.glob(f"ckpt_*{SUFFIX}"), *folder.glob(f"checkpoint/ckpt_*{SUFFIX}")]
    return max(files, key=lambda path: (len(path.name), path.name), default=None)


def write(logs: Path, header: Header, network: ConditionalGAN, optimizers: Sequence[Optimizer]) -> Path:
    tensors = {f"network.{name}": value for name, value in network.state_dict().items()}
    names: dict[Tensor, str] = {weights: name for name, weights in network.named_parameters()}
    for optimizer in optimizers:
        for weights, state in optimizer.state.items():
            tensors |= {f"adam.{key}.{names[weights]}": state[key] for key in ("step", *_MOMENTS)}
    metadata = {_METADATA_KEY: json.dumps({"version": VERSION, **asdict(header.portable())})}
    path = logs / "checkpoint" / f"ckpt_{header.epoch:05}{SUFFIX}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as file:
        file.write(save({name: value.cpu().contiguous() for name, value in tensors.items()}, metadata))
    return path


def _restore_adam(content: Any, network: ConditionalGAN, optimizers: Sequence[Optimizer]) -> None:
    """Weights that have not been trained yet have no state: the discriminator's, during the head start."""
    owners = {weights: one for one in optimizers for weights in one.param_groups[0]["params"]}
    parameters = dict(network.named_parameters())
    for name, step in _group(content, "adam.step").items():
        weights = parameters[name]
        # The fused step walks raw memory, so each moment needs the layout of its weights.
        state = {
            key: torch.empty_like(weights).copy_(content.get_tensor(f"adam.{key}.{name}")) for key in _MOMENTS
        }
        owners[weights].state[weights] = {"step": weights.new_tensor(step.item()), **state}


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
