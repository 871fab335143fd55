"""PyTorch3D's camera and point rasteriser as a back end.

The tests run this file alone in conda-forge's environment, so it imports nothing of ours and is Python 3.9.
"""

import torch
from torch import Tensor

try:
    from pytorch3d.renderer import PointsRasterizationSettings, PointsRasterizer
    from pytorch3d.structures import Pointclouds
    from pytorch3d.utils import cameras_from_opencv_projection
except ImportError as error:
    raise ImportError(
        f"{error}; it has no wheel, so build it with a C++ compiler: "
        "pip install --no-build-isolation git+https://github.com/facebookresearch/pytorch3d"
    ) from error

_TILE = 64


def nearest_points(points: Tensor, intrinsics: Tensor, height: int, width: int, radius: float) -> Tensor:
    """(height, width) int64: the row of the nearest (n, 3) camera-frame point at each pixel, or -1."""
    # On a CPU PyTorch3D tries every point at every pixel, so each tile gets only the points that reach it.
    across, down = (points @ intrinsics[:2].T / points[:, 2:]).unbind(1)
    reach = _TILE / 2 + radius + 1
    seen = torch.full((height + _TILE, width + _TILE), -1)
    for top in range(0, height, _TILE):
        band = torch.nonzero((down - (top + _TILE / 2)).abs() < reach)[:, 0]
        for left in range(0, width, _TILE):
            rows = band[(across[band] - (left + _TILE / 2)).abs() < reach]
            if len(rows):
                shifted = intrinsics - torch.tensor([[0, 0, left], [0, 0, top], [0, 0, 0]])
                tile = _draw_tile(points[rows], shifted, radius)
                seen[top : top + _TILE, left : left + _TILE] = torch.where(tile < 0, -1, rows[tile])
    return seen[:height, :width]


def _draw_tile(points: Tensor, intrinsics: Tensor, radius: float) -> Tensor:
    cameras = cameras_from_opencv_projection(
        torch.eye(3)[None], torch.zeros(1, 3), intrinsics[None], torch.tensor([[_TILE, _TILE]])
    )
    # PyTorch3D's cameras have no skew, so the points are sheared instead.
    shear = torch.eye(3)
    shear[1, 0] = intrinsics[0, 1] / intrinsics[0, 0]
    # Its unit of length is half of the picture's side.
    settings = PointsRasterizationSettings(_TILE, 2 * radius / _TILE, points_per_pixel=1)
    return PointsRasterizer(cameras, settings)(Pointclouds([points @ shear])).idx[0, :, :, 0].long()
