"""Pictures from a checkpoint: what `o3d-nir generate` does."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from o3d_nir import api
from o3d_nir.cloud import Array
from o3d_nir.convert import as_cloud
from o3d_nir.errors import UsageError
from o3d_nir.files import PathLike
from o3d_nir.fitting.loop import find_device
from o3d_nir.points2pix.checkpoints import Checkpoint
from o3d_nir.points2pix.conditions import bare, generate
from o3d_nir.points2pix.pictures import grid
from o3d_nir.points2pix.staging import Triple, Viewpoint, backgrounds, rotated, stage
from o3d_nir.points2pix.subjects import Subject


class Painter:
    """The generator of a checkpoint, or of the latest one in a log folder."""

    def __init__(self, checkpoint: PathLike, device: str = "cpu") -> None:
        found, opened = find_device(device), Checkpoint.open(Path(checkpoint))
        self.header, self.network = opened.header, opened.network().to(found)

    def paint(
        self,
        cloud: Any,
        background: PathLike | ArrayLike | None = None,
        *,
        rotate: ArrayLike | None = None,
        eye: ArrayLike | None = None,
        up: ArrayLike = Viewpoint.up,
        fov: float | None = None,
        scale: float = Viewpoint.scale,
        seed: int = 0,
    ) -> Array:
        """A (size, size, 3) uint8 picture of one object's cloud, which is anything that `encode` takes.

        `background` is a file or a (height, width, 3) uint8 picture. The rest are the command's options.
        """
        if not 0 < scale < math.inf:
            raise UsageError(f"scale must be above 0, not {scale}")
        place = None if eye is None else _triple(eye, "eye")
        viewpoint = Viewpoint(place, _triple(up, "up"), fov, scale=scale)
        sources = [] if background is None else [_source(background)]
        (scene,) = backgrounds(sources, 1, self.header.model.size, seed)
        cloud = api.read(cloud) if isinstance(cloud, str | os.PathLike) else as_cloud(cloud)
        view = stage(cloud, self.header, viewpoint, scene)
        return self.picture(view, None if rotate is None else _triple(rotate, "rotate"), seed)

    def picture(self, view: Subject, rotate: Triple | None, seed: int) -> Array:
        """Of an object that is already staged."""
        return generate(self.network, view, seed, self._projected(view, rotate))

    def sheet(self, view: Subject, scenes: Sequence[Array], rotate: Triple | None, seed: int) -> Array:
        """Fig. 3: a staged object over each background, under its conditions."""
        projected = self._projected(view, rotate)
        given = [bare(replace(projected, picture=scene), self.header.model) for scene in scenes]
        return grid([given, [self.picture(replace(view, picture=scene), rotate, seed) for scene in scenes]])

    def _projected(self, view: Subject, rotate: Triple | None) -> Subject:
        if rotate and self.header.model.variant == "pointnet":
            raise UsageError("--rotate turns the projection, which the pointnet variant does not see")
        return rotated(view, rotate) if rotate else view


def _triple(given: ArrayLike, name: str) -> Triple:
    values = np.asarray(given)
    if values.shape != (3,) or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise UsageError(f"{name} must be three numbers, not {given!r}")
    return tuple(values.tolist())


def _source(background: PathLike | ArrayLike) -> Path | Array:
    if isinstance(background, str | os.PathLike):
        return Path(background)
    picture = np.asarray(background)
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
        raise UsageError(
            f"a background must be (height, width, 3) uint8, not {picture.shape} {picture.dtype}"
        )
    return picture
