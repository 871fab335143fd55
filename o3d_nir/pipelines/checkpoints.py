"""The fitted networks of each cloud, kept so that a later run need not fit them again.

A checkpoint is a folder with one file a fit. Its name is a hash of the model, the points and the settings, so
no cloud can get another's networks. It holds the model's own coded weights, and is never unpickled.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.config import DEFAULT_ATTRIBUTE, DEFAULT_GEOMETRY, build_models
from o3d_nir.encoder.interface import Coded, Job, Part
from o3d_nir.encoder.options import Options
from o3d_nir.files import atomic_output


@dataclass(frozen=True)
class Checkpoint:
    """Networks are taken from `source` where it has them, and saved in `target` if there is one."""

    source: Path
    target: Path | None = None

    def attach(self, options: Options) -> Options:
        """The options, with models that use this checkpoint."""
        default = build_models({"name": DEFAULT_GEOMETRY, "attribute": {"name": DEFAULT_ATTRIBUTE}})
        return replace(
            options,
            geometry=_Geometry(options.geometry or default["geometry"], self),
            attribute=_Color(options.attribute or default["attribute"], self),
        )

    def run(self, model: object, inputs: Sequence[Array], job: Job, encode: Callable[[Job], Coded]) -> Coded:
        quality = None if job.quality is None else float(job.quality)
        digest = hashlib.sha256(repr((model, quality, job.effort, job.seed)).encode())
        for array in inputs:
            digest.update(np.ascontiguousarray(array).data)
        name = f"{digest.hexdigest()[:32]}.weights"
        if (self.source / name).is_file():
            job = replace(job, fitted=(self.source / name).read_bytes())
        coded = encode(job)
        if self.target:
            with atomic_output(self.target / name, force=True) as file:
                file.write(coded.shared)
        return coded


@dataclass(frozen=True)
class _Wrapper:
    """Stands in for a model in all but `encode`."""

    model: Any
    checkpoint: Checkpoint

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)


class _Geometry(_Wrapper):
    def encode(self, parts: Sequence[Part], job: Job) -> Coded:
        inputs = [part.voxels for part in parts]
        return self.checkpoint.run(self.model, inputs, job, partial(self.model.encode, parts))


class _Color(_Wrapper):
    def encode(self, parts: Sequence[Part], colors: Sequence[Array], job: Job) -> Coded:
        inputs = [*(part.voxels for part in parts), *colors]
        return self.checkpoint.run(self.model, inputs, job, partial(self.model.encode, parts, colors))
