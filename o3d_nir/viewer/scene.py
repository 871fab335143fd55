"""Clouds as a viewer takes them: float32 about one origin, with each field and error as an attribute."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from o3d_nir import api
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.config import check_keys
from o3d_nir.convert import local_origin
from o3d_nir.errors import InputError
from o3d_nir.formats import splats
from o3d_nir.metrics import point_errors

Up = Literal["y", "z"]

MOST_POINTS = 5_000_000
COLORS, HEIGHT, GEOMETRY_ERROR, COLOR_ERROR = "colors", "height", "geometry error", "colour error"

# Open3D-ML's visualizer gives the last five a meaning of its own.
_TAKEN = (COLORS, GEOMETRY_ERROR, COLOR_ERROR, "name", "point", "points", "cams", "bounding_boxes")
_LARGEST = 1e18  # float32 can still square it
_FRONT = {"y": (-0.2, 0.28, 0.94), "z": (-0.25, -0.78, 0.57)}


@dataclass(frozen=True)
class Layer:
    """(n, 3) float32 `points`. Each attribute is (n,) float32, but for COLORS: (n, 3), from 0 to 255."""

    name: str
    points: Array
    attributes: dict[str, Array]


@dataclass(frozen=True)
class Scene:
    """The layers' points are relative to `origin`."""

    layers: list[Layer]
    origin: Array
    up: Up
    is_preview: bool = False

    @property
    def upward(self) -> Array:
        return np.eye(3)[AXES.index(self.up)]

    @property
    def front(self) -> Array:
        """The direction from the clouds to the eye."""
        return np.array(_FRONT[self.up])

    def choose(self, attribute: str | None = None) -> str:
        """The named attribute, if every layer has it. By default, the one that shows the clouds best."""
        shared = [
            name for name in self.layers[0].attributes if all(name in a.attributes for a in self.layers)
        ]
        if attribute is not None:
            check_keys([attribute], shared, "attribute ")
            return attribute
        # Many files have colours or intensities that are all zero.
        usual = (name for name in (COLORS, "intensity") if name in shared)
        return next((name for name in usual if self.layers[0].attributes[name].any()), HEIGHT)

    def body(self) -> Array:
        """(m, 3) float64: a sample of the layers, less far strays that would push the rest out of sight."""
        bodies = [_without_strays(_some(layer.points)) for layer in self.layers]
        return np.concatenate(bodies, dtype=np.float64)


def open_scene(
    sources: Sequence[tuple[str, Path | Cloud]], up: Up | None = None, most: int = MOST_POINTS
) -> Scene:
    """A file of more than `most` points gives a preview. That has no errors, which would be its own."""
    sizes = [api.count_rows(source) if isinstance(source, Path) else 0 for _, source in sources]
    clouds = [
        (name, api.preview(source, most, points_only=True) if isinstance(source, Path) else source)
        for name, source in sources
    ]
    return replace(compose(clouds, up, errors=max(sizes) <= most), is_preview=max(sizes) > most)


def compose(clouds: Sequence[tuple[str, Cloud]], up: Up | None = None, errors: bool = True) -> Scene:
    """A layer for each named cloud. With `errors`, each of two is measured against the other."""
    placed, positions = zip(*(_placed(name, cloud) for name, cloud in clouds), strict=True)
    origin, up = local_origin(positions[0]), up or _guess_up(positions[0], placed[0].source.format)
    # A GPS time is as large as a map coordinate.
    offsets = {
        name: float(local_origin(column[:, None])[0])
        for cloud in reversed(placed)
        for name, column in cloud.fields.items()
        if column.dtype == np.float64
    }
    layers = []
    for (name, _), cloud, exact in zip(clouds, placed, positions, strict=True):
        points = (exact - origin).astype(np.float32)
        attributes = {HEIGHT: points[:, AXES.index(up)].copy(), **_attributes(cloud, offsets)}
        layers.append(Layer(name, points, attributes))
    if errors and len(placed) == 2:
        for layer, found in zip(layers, point_errors(*placed), strict=True):
            layer.attributes[GEOMETRY_ERROR] = _float32(found.distances)
            if found.colors is not None:
                layer.attributes[COLOR_ERROR] = _float32(found.colors)
    return Scene(layers, origin, up)


def _some(points: Array) -> Array:
    return points[:: len(points) // 100_000 + 1]


def _without_strays(points: Array) -> Array:
    low, high = np.quantile(points, (0.01, 0.99), axis=0)
    margin = 0.2 * (high - low).max()
    near = ((points >= low - margin) & (points <= high + margin)).all(axis=1)
    return points[near] if near.any() else points


def _placed(name: str, cloud: Cloud) -> tuple[Cloud, Array]:
    """The rows that have a position, and their (n, 3) float64 positions."""
    positions = cloud.positions
    usable = np.abs(positions) < _LARGEST
    rows: Any = slice(None) if usable.all() else usable.all(axis=1)
    if not len(positions := positions[rows]):
        raise InputError(f"{name} has no points to show")
    return cloud.take(rows), positions


def _guess_up(positions: Array, file_format: str) -> Up:
    """Most clouds have z up, but a captured person stands along y."""
    x, y, z = np.ptp(np.quantile(_some(positions), (0.01, 0.99), axis=0), axis=0)
    stands = y > 1.8 * max(x, z) and z > 0.3 * x
    return "y" if stands and file_format not in ("las", "kitti") else "z"


def _attributes(cloud: Cloud, offsets: dict[str, float]) -> dict[str, Array]:
    attributes = {}
    if cloud.has_color or splats.is_splats(cloud):
        colors = cloud.colors if cloud.has_color else splats.base_colors(cloud)
        attributes[COLORS] = colors.astype(np.float32)
    for name, column in cloud.fields.items():
        if name not in (*AXES, *(CHANNELS if cloud.has_color else ())):
            offset = offsets.get(name, 0.0)
            label = f"field {name}" if name in _TAKEN else name
            shifted = column.astype(np.float64) - offset
            attributes[f"{label} - {offset:.15g}" if offset else label] = _float32(shifted)
    return attributes


def _float32(values: Array) -> Array:
    """One NaN or infinity would leave a colour scale without ends, so they count as the least value."""
    usable = np.abs(values) < _LARGEST
    return np.where(usable, values, values[usable].min() if usable.any() else 0).astype(np.float32)
