"""Points as discs, with the nearest in front."""

import math
from typing import Literal

import numpy as np

from o3d_nir import extras
from o3d_nir.cloud import Array
from o3d_nir.errors import UsageError
from o3d_nir.kernels.jit import kernel
from o3d_nir.rendering.camera import Camera

Backend = Literal["torch", "pytorch3d"]
"""Configs and checkpoints call the built-in rasteriser `torch`. It runs on numba."""

ONE_PIXEL = 0.71
"""The least radius at which every point covers the pixel that it falls in."""


def rasterize(
    points: Array,
    camera: Camera,
    radius: float = ONE_PIXEL,
    backend: Backend = "torch",
    near: float = 0.0,
    far: float = math.inf,
) -> Array:
    """(height, width) int64: the row of the (n, 3) world `points` that each pixel shows, or -1.

    A point covers the pixels whose centres lie within `radius` pixels of it, if its z is between `near` and
    `far`. The least z wins.
    """
    with np.errstate(all="ignore"):
        local = camera.to_camera(points).astype(np.float32)
    rows = np.flatnonzero((local[:, 2] > near) & (local[:, 2] < far) & np.isfinite(local).all(axis=1))
    seen = np.full((camera.height, camera.width), -1)
    if not len(rows):
        return seen
    local, intrinsics = local[rows], camera.intrinsics.astype(np.float32)
    if backend == "pytorch3d":
        seen = _by_pytorch3d(local, intrinsics, camera, radius)
    else:
        _draw(local @ intrinsics[:2].T / local[:, 2:] - 0.5, local[:, 2].copy(), float(radius), seen)
    return np.where(seen < 0, -1, rows[seen])


def _by_pytorch3d(points: Array, intrinsics: Array, camera: Camera, radius: float) -> Array:
    extras.require("torch", "the pytorch3d back end")
    import torch

    try:
        from o3d_nir.rendering.pytorch3d import nearest_points
    except ImportError as error:
        raise UsageError(f"the pytorch3d back end cannot be loaded ({error}); use the default") from error
    size = camera.height, camera.width
    return nearest_points(torch.from_numpy(points), torch.from_numpy(intrinsics), *size, radius).numpy()


@kernel
def _draw(centres: Array, depths: Array, radius: float, seen: Array) -> None:
    """The z-buffer. `centres` is (n, 2), in pixels from the first pixel's centre; `seen` starts at -1."""
    height, width = seen.shape
    for row in range(len(depths)):
        x, y = centres[row, 0], centres[row, 1]
        if not (-radius < x < width + radius and -radius < y < height + radius):
            continue
        for line in range(max(math.ceil(y - radius), 0), min(math.floor(y + radius) + 1, height)):
            for column in range(max(math.ceil(x - radius), 0), min(math.floor(x + radius) + 1, width)):
                shown = seen[line, column]
                covers = (column - x) ** 2 + (line - y) ** 2 < radius**2
                if covers and (shown < 0 or depths[row] < depths[shown]):
                    seen[line, column] = row
