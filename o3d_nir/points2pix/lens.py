"""Maps a crop to the picture that the networks work on, and back.

With `Design.focus`, the middle of that picture shows the box round the projected points, and its margins
hold the rest of the crop, squeezed. Every object then has one size and place, and gets most of the pixels.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from o3d_nir.cloud import Array
from o3d_nir.points2pix.networks.design import Design
from o3d_nir.points2pix.settings import MOST_SLIP
from o3d_nir.points2pix.subjects import Subject
from o3d_nir.rendering import Camera

_LEAST = 1 / 16  # of the crop's side, for the box round very few points


@dataclass(frozen=True, eq=False)
class Lens:
    """`outer` and `inner` are (2, 4): along x and along y, the same places in the crop and in the picture.

    The map is linear between them.
    """

    outer: Array
    inner: Array
    size: int
    side: int

    @classmethod
    def plain(cls, size: int, side: int) -> Self:
        knots = np.tile(np.linspace(0, 1, 4), (2, 1))
        return cls(knots * size, knots * side, size, side)

    @classmethod
    def of(cls, subject: Subject, design: Design, slip: Array | float = 0.0) -> Self:
        """It depends on c2 alone. `slip` (2, 2) moves the box's low and high edges by shares of its sides."""
        size, side, own = design.size, design.resolution, design.projection
        points = subject.points[
            (subject.points[:, 2] > own.min_depth) & (subject.points[:, 2] < own.max_depth)
        ]
        if not design.focus or design.variant == "pointnet" or not len(points):
            return cls.plain(size, side)
        pixels = subject.camera.project(points).clip(0, size)
        box = np.stack([pixels.min(0), pixels.max(0)])
        sides = np.maximum(box[1] - box[0], _LEAST * size)
        # With room for any slip, so that no point falls in a margin. A missed roof fits too.
        low, high = box.mean(0) + sides * (np.array([[-1], [1]]) * (0.5 + MOST_SLIP) + slip)
        margin = (1 - design.focus) / 2
        # A margin is never enlarged more than the middle is, so it may reach beyond the crop.
        reach = (high - low) * margin / design.focus
        outer = np.stack([np.minimum(low - reach, 0), low, high, np.maximum(high + reach, size)], 1)
        return cls(outer, np.tile([0, margin, 1 - margin, 1], (2, 1)) * side, size, side)

    def camera(self, crop: Camera) -> Camera:
        """The crop's camera as it draws the middle of the picture, where the points are."""
        zoom = np.diff(self.inner)[:, 1] / np.diff(self.outer)[:, 1]
        change = np.diag([*zoom, 1])
        change[:2, 2] = self.inner[:, 1] - zoom * self.outer[:, 1]
        return Camera(change @ crop.intrinsics, self.side, self.side)

    def box(self, box: Array) -> Array:
        """A box's left, top, right and bottom in the picture, from those in the crop."""
        return np.array(
            [np.interp(edge, self.outer[at % 2], self.inner[at % 2]) for at, edge in enumerate(box)]
        )

    def inward(self, picture: Array) -> Tensor:
        """A (size, size, 3) uint8 crop as (side, side, 3) float32, from 0 to 1."""
        return _resampled(torch.from_numpy(picture).float(), *self._inward).div_(255).clamp_(0, 1)

    def outward(self, picture: Tensor) -> Array:
        """The reverse of `inward`."""
        weights = (
            _weights(*knots, self.side, self.size) for knots in zip(self.inner, self.outer, strict=True)
        )
        return _resampled(picture * 255, *weights).round().clamp(0, 255).byte().numpy()

    @cached_property
    def _inward(self) -> list[tuple[Tensor, Tensor]]:
        return [_weights(*knots, self.size, self.side) for knots in zip(self.outer, self.inner, strict=True)]


def _resampled(picture: Tensor, across: tuple[Tensor, Tensor], down: tuple[Tensor, Tensor]) -> Tensor:
    for rows, weights in (down, across):
        # A weighted sum of a few rows each: a sparse product, and three times as fast as a dense one.
        mixed = embedding_bag(rows, picture.flatten(1), mode="sum", per_sample_weights=weights)
        picture = mixed.view(len(rows), -1, 3).transpose(0, 1).contiguous()
    return picture


def _weights(old: Array, new: Array, count: int, side: int) -> tuple[Tensor, Tensor]:
    """For each of `side` pixels, some of `count` old ones and their shares, by Keys' cubic kernel."""
    edges = np.interp(np.arange(side + 1), new, old)[:, None]
    centres, widths = ((edges[1:] + edges[:-1]) / 2).clip(0.5, count - 0.5), np.diff(edges, axis=0).clip(1)
    reach = math.ceil(2 * widths.max())
    rows = np.rint(centres).astype(int) + np.arange(-reach, reach)
    gap = np.abs(rows + 0.5 - centres) / widths
    near, far = np.maximum(1 - gap, 0), np.maximum(2 - gap, 0)
    weights = 0.5 * far * far * (far - 1) + near * near * (1 - 2 * near)
    weights /= weights.sum(1, keepdims=True)
    return torch.from_numpy(rows.clip(0, count - 1)), torch.from_numpy(weights).float()
