"""Points as discs, with the nearest in front."""

import math
from typing import Literal

import torch
from torch import Tensor

from o3d_nir.cloud import Array
from o3d_nir.errors import UsageError
from o3d_nir.rendering.camera import Camera

Backend = Literal["torch", "pytorch3d"]

ONE_PIXEL = 0.71
"""The least radius at which every point covers the pixel that it falls in."""

_CANDIDATES = 1 << 21  # pairs of a point and a pixel that are held at once
_EMPTY = torch.iinfo(torch.int64).max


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
    local = torch.from_numpy(camera.to_camera(points)).float()
    rows = torch.nonzero((local[:, 2] > near) & (local[:, 2] < far) & local.isfinite().all(1))[:, 0]
    if not len(rows):
        return torch.full((camera.height, camera.width), -1).numpy()
    draw = nearest_points
    if backend == "pytorch3d":
        try:
            from o3d_nir.rendering.pytorch3d import nearest_points as draw
        except ImportError as error:
            raise UsageError(f"the pytorch3d back end cannot be loaded ({error}); use torch") from error
    seen = draw(local[rows], torch.from_numpy(camera.intrinsics).float(), camera.height, camera.width, radius)
    return torch.where(seen < 0, -1, rows[seen]).numpy()


def nearest_points(points: Tensor, intrinsics: Tensor, height: int, width: int, radius: float) -> Tensor:
    """What a back end provides. `points` are (n, 3) float32 in the camera's frame, with z > 0."""
    span = math.ceil(2 * radius)
    centres = (points @ intrinsics[:2].T / points[:, 2:] - 0.5).clamp(-2 * span, max(height, width) + span)
    # Positive floats sort as their bits do, so one minimum finds the depth and the row together.
    keys = points[:, 2].contiguous().view(torch.int32).long() << 32 | torch.arange(len(points))
    buffer = torch.full((height * width,), _EMPTY)
    block = max(_CANDIDATES // span**2, 1)
    for centre, key in zip(centres.split(block), keys.split(block), strict=True):
        pixels = (centre - radius).floor()[:, :, None] + torch.arange(1, span + 1)
        outside = (pixels < 0) | (pixels >= torch.tensor([[width], [height]]))
        across, down = (pixels - centre[:, :, None]).square().masked_fill(outside, math.inf).unbind(1)
        covered = down[:, :, None] + across[:, None, :] < radius**2
        column, line = pixels.long().masked_fill(outside, 0).unbind(1)
        places = line[:, :, None] * width + column[:, None, :]
        buffer.scatter_reduce_(
            0, places.flatten(), key[:, None, None].where(covered, _EMPTY).flatten(), "amin"
        )
    return torch.where(buffer == _EMPTY, -1, buffer & 0xFFFFFFFF).view(height, width)
