"""The batches that the coordinate networks are fitted to (Section II-F)."""

import numpy as np
import torch
from torch import Tensor

from o3d_nir.cloud import Array
from o3d_nir.codecs.coordinate.cubes import MAX_VOXELS, cubes_of, inside_cube
from o3d_nir.codecs.coordinate.layout import Frame
from o3d_nir.errors import InputError
from o3d_nir.fitting.loop import Batch
from o3d_nir.kernels.keys import to_keys


class OccupancySampler:
    """Draws voxels of the non-empty cubes, a share `beta` of them occupied.

    `zeta` is the share of those cubes' voxels that are occupied, which a `beta` at or below it gives too.
    """

    def __init__(
        self, voxels: Array, frame: Frame, cube_bits: int, beta: float, size: int, device: torch.device
    ) -> None:
        cubes = cubes_of(voxels, cube_bits)
        self.shift, side = 3 * cube_bits, 1 << cube_bits
        self.candidates = len(cubes) << self.shift
        if self.candidates > MAX_VOXELS:
            raise InputError(
                f"the cloud is too scattered for cubes of {side} voxels a side; "
                "lower largest_cube, or give a larger --voxel-size"
            )
        self.zeta = len(voxels) / self.candidates
        self.beta = max(beta, self.zeta)
        self.size = size
        self.from_points = round(size * (beta - self.zeta) / (1 - self.zeta)) if beta > self.zeta else 0

        low = cubes.min(axis=0)
        cube = np.searchsorted(to_keys(cubes - low), to_keys((voxels >> cube_bits) - low))
        points = cube << self.shift | (voxels & side - 1) @ (side * side, side, 1)
        bitmap = np.zeros(self.candidates // 8 + 1, np.uint8)
        np.bitwise_or.at(bitmap, points >> 3, (1 << (points & 7)).astype(np.uint8))
        corners = frame.normalise(cubes << cube_bits)
        inside = (2 * inside_cube(cube_bits) / frame.last).astype(np.float32)
        self.points, self.bitmap, self.corners, self.inside = (
            torch.from_numpy(array).to(device) for array in (points, bitmap, corners, inside)
        )

    def __call__(self, generator: torch.Generator) -> Batch:
        occupied = self.points.index_select(0, _draw(len(self.points), self.from_points, generator))
        chosen = torch.cat([occupied, _draw(self.candidates, self.size - self.from_points, generator)])
        corners = self.corners.index_select(0, chosen >> self.shift)
        labels = self.bitmap.index_select(0, chosen >> 3) >> (chosen & 7) & 1
        return corners + self.inside.index_select(0, chosen & len(self.inside) - 1), labels.float()[:, None]


class ColorSampler:
    """Draws voxels evenly, each with its uint8 colour scaled to [0, 1]."""

    def __init__(self, voxels: Array, colors: Array, frame: Frame, size: int, device: torch.device) -> None:
        self.size = size
        table = np.concatenate([frame.normalise(voxels), colors / np.float32(255)], axis=1)
        self.table = torch.from_numpy(table).to(device)

    def __call__(self, generator: torch.Generator) -> Batch:
        rows = self.table.index_select(0, _draw(len(self.table), self.size, generator))
        return rows[:, :3], rows[:, 3:]


def _draw(below: int, count: int, generator: torch.Generator) -> Tensor:
    return torch.randint(below, (count,), generator=generator, device=generator.device)
