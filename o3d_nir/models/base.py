"""Open3D-ML's hooks, written once for every codec model."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from o3d_nir.bitstream.grid import in_range, voxels_of
from o3d_nir.cloud import Array, Cloud
from o3d_nir.codecs.base import UNIT_PITCH, Part
from o3d_nir.codecs.trained import Trained
from o3d_nir.config import build_models
from o3d_nir.config.compression import DEFAULT_ATTRIBUTE
from o3d_nir.encoder.partition import Groups, plan_chunks
from o3d_nir.entropy.weights import Weights
from o3d_nir.errors import InputError, UsageError
from o3d_nir.fitting.loop import Batch, Sampler, find_device
from o3d_nir.host.registry import Config, find
from o3d_nir.samples import Sample, from_sample, to_sample
from o3d_nir.spatial.grids import suited_grid


class CodecHooks(ABC):
    """Makes a network a model: `@register class Name(CodecHooks, Network, BaseModel)`, in that order.

    The class is named as a config names its encoder, and takes that encoder's config keys. `forward`,
    `get_loss` and `get_optimizer` are the network's. A colour model that the keys name is its `attribute`.
    """

    def __init__(
        self,
        name: str | None = None,
        ckpt_path: str | None = None,
        seed: int | np.random.Generator | None = None,
        device: str | None = None,
        mode: str | None = None,
        **keys: Any,
    ) -> None:
        """run_pipeline.py passes `device` and `mode` to every model. Here the pipeline picks the device."""
        keys = {"name": name or type(self).__name__, **keys}
        encoders = build_models(keys)
        encoder = next(iter(encoders.values()))
        if device:
            find_device(device)
        rng = np.random.default_rng(seed)
        with torch.random.fork_rng(devices=[], enabled=seed is not None):
            if seed is not None:
                torch.default_generator.manual_seed(int(rng.integers(2**63)))
            super().__init__(**self.network_arguments(encoder))
            self.build()
        self.encoders, self.encoder = encoders, encoder
        self.cfg = Config({**keys, "ckpt_path": ckpt_path})
        self.rng = rng
        if len(encoders) > 1:
            own = {"name": DEFAULT_ATTRIBUTE, **keys["attribute"]}
            self.attribute = find("model", own["name"])(**own, seed=seed)
        self._start, self._seen = Trained(), self._fingerprint()

    def trained(self) -> Trained | None:
        """What the encoder starts from: a checkpoint's weights, and any that the user has changed since."""
        weights, binding = dict(self._start.weights), set[str]()
        for model in self._models():
            if model._fingerprint() != model._seen:
                if not all(tensor.isfinite().all() for tensor in model._tensors()):
                    raise UsageError(f"{type(model).__name__} has weights that are not finite")
                own = model.export()
                binding |= {name for name in own if not _equal(own[name], weights.get(name))}
                weights |= {name: own[name] for name in own.keys() & binding}
        if not (weights or self._start.fields):
            return None
        return replace(self._start, weights=weights, binding=frozenset(binding))

    def load(self, trained: Trained) -> None:
        """Take a checkpoint's weights."""
        self._start = trained
        for model in self._models():
            model.take(trained)
            model._seen = model._fingerprint()

    @contextmanager
    def fitting(self, trained: Trained | None) -> Iterator[Trained]:
        """While a coordinate network is fitted in this process, the registered module is that network."""
        start, adopted = self.trained() or Trained(), []

        def adopt(name: str, module: Any) -> None:
            for model in self._models():
                if type(model).__name__ == name:
                    model.layers = module.layers
                    adopted.append(model)

        try:
            yield replace(trained or Trained(), on_fit=adopt)
        finally:  # one cloud's fit is not where the next one starts
            for model in adopted:
                name = type(model).__name__
                kept = {name: start.weights[name]} if name in start.weights else {}
                self._start, model._seen = (
                    replace(self._start, weights={**self._start.weights, **kept}),
                    model._fingerprint(),
                )

    def export(self) -> dict[str, Weights]:
        """Its own weights, as `Trained.weights` has them."""
        return {}

    def take(self, trained: Trained) -> None:  # noqa: B027
        """Set its own weights, where `trained` has them."""

    def _models(self) -> list[Any]:
        return [self, *([self.attribute] if len(self.encoders) > 1 else [])]

    def _tensors(self) -> list[torch.Tensor]:
        state = self.state_dict()  # type: ignore[attr-defined]
        return [tensor for name, tensor in state.items() if not name.startswith(("attribute.", "penalty"))]

    def _fingerprint(self) -> list[int]:
        return [zlib.crc32(tensor.detach().cpu().contiguous().numpy().data) for tensor in self._tensors()]

    @staticmethod
    def network_arguments(encoder: Any) -> dict[str, Any]:
        """The keywords of the network's constructor."""
        return {}

    def build(self) -> None:  # noqa: B027
        """Add what the network's constructor does not."""

    @abstractmethod
    def sampler(self, cloud: Cloud) -> Sampler:
        """What draws this network's training batches from a cloud."""

    def preprocess(self, data: Any, attr: Any = None) -> Sample:
        return {"cloud": from_sample(data)}

    def transform(self, data: Sample, attr: Any = None) -> Batch:
        """A random batch of a preprocessed cloud, as `forward` and `get_loss` take it."""
        return self.sampler(data["cloud"])(torch.Generator().manual_seed(int(self.rng.integers(2**63))))

    def inference_begin(self, data: Any) -> None:
        self.inference_data = self.preprocess(data)

    def inference_preprocess(self) -> Cloud:
        return self.inference_data["cloud"]

    def inference_end(self, inputs: Cloud, results: Sample) -> bool:
        """Leave the `stream`, and the `cloud` that it decodes to as a sample, in `inference_result`."""
        self.inference_result = {**results, **to_sample(results["cloud"])}
        return True


def parts_of(cloud: Cloud) -> list[Part]:
    """The cloud's voxels, on the grid and in the chunks that lossy coding would choose."""
    return _cut(cloud)[2]


def colored_parts(cloud: Cloud) -> tuple[list[Part], list[Array]]:
    """The same parts, and for each the (n, 3) uint8 mean RGB of its voxels."""
    if not cloud.has_color:
        raise InputError("a colour model needs a cloud with the fields red, green and blue")
    groups, chunks, parts = _cut(cloud)
    means = groups.means(cloud.colors)
    return parts, [means[chunk] for chunk in chunks]


def _cut(cloud: Cloud) -> tuple[Groups, list[Array], list[Part]]:
    voxels = voxels_of(cloud, suited_grid(cloud)[0])
    groups = Groups.of(voxels, in_range(voxels))
    chunks, parts = plan_chunks(groups.voxels, UNIT_PITCH)
    if not chunks:
        raise InputError("a network cannot learn from a cloud with no points")
    return groups, chunks, parts


def _equal(new: Weights, old: Weights | None) -> bool:
    """No weights are the same as zeros."""
    if not old:
        return not any(level.any() for level in new.levels)
    pairs = zip(new.levels, old.levels, strict=False)
    return len(new.levels) == len(old.levels) and all(
        np.array_equal(a * old.divisor, b * new.divisor) for a, b in pairs
    )
