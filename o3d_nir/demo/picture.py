"""Draws voxel clouds side by side. A depth sort in numpy needs no display, GPU or Open3D."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.spatial.transform import Rotation

from o3d_nir.cloud import Array, Cloud

_SIDE, _FOOTER, _OVERSAMPLING = 560, 84, 2
_BACKGROUND, _TITLE, _CAPTION = (18, 21, 30), (240, 242, 246), (160, 168, 184)
_VIEW = Rotation.from_euler("yx", (12, -16), degrees=True).as_matrix()


@dataclass(frozen=True)
class Panel:
    cloud: Cloud
    title: str
    caption: str


def draw(panels: Sequence[Panel]) -> Image.Image:
    """The panels in a row, all seen through the camera that frames the first."""
    first = panels[0].cloud.positions @ _VIEW.T
    centre = (first.min(axis=0) + first.max(axis=0)) / 2
    side = _SIDE * _OVERSAMPLING
    zoom = 0.9 * side / np.ptp(first[:, :2], axis=0).max()
    sheet = Image.new("RGB", (_SIDE * len(panels), _SIDE + _FOOTER), _BACKGROUND)
    pen = ImageDraw.Draw(sheet)
    for index, panel in enumerate(panels):
        seen = (panel.cloud.positions @ _VIEW.T - centre) * (zoom, -zoom, 1) + (side / 2, side / 2, 0)
        pixels = _splat(seen, panel.cloud.colors, side, width=int(1.5 * zoom) + 1)
        sheet.paste(Image.fromarray(pixels).reduce(_OVERSAMPLING), (index * _SIDE, 0))
        middle = (index + 0.5) * _SIDE
        pen.text((middle, _SIDE + 14), panel.title, _TITLE, ImageFont.load_default(26), "mm")
        pen.text((middle, _SIDE + 48), panel.caption, _CAPTION, ImageFont.load_default(19), "mm")
    return sheet


def _splat(seen: Array, colors: Array, side: int, width: int) -> Array:
    """(side, side, 3) uint8: a square of `width` pixels for each (column, row, nearness), nearest on top."""
    order = np.argsort(seen[:, 2])
    columns, rows = (seen[order, :2] - width / 2).astype(np.int64).clip(0, side - width).T
    top = np.zeros((side, side), np.int64)
    ranks = np.arange(1, len(order) + 1)
    for down, right in np.ndindex(width, width):
        np.maximum.at(top, (rows + down, columns + right), ranks)
    return np.vstack([np.array(_BACKGROUND, np.uint8), colors[order]])[top]
