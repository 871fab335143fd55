"""Random surfaces: a signed distance to some solids, roughened, and meshed. Lengths are in voxels."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.random import Generator

from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.pretraining.noise import log_uniform, noise, rotation

_MAX_SAMPLES = 120


@dataclass(frozen=True)
class Shape:
    """`field` is a cube of signed distances, `spacing` apart. `triangles` is (n, 3, 3), facing outwards."""

    field: Array
    spacing: float
    triangles: Array
    built: bool


def random_shape(rng: Generator) -> Shape:
    """Bodies in cloth, for the most part; otherwise buildings or rock."""
    while True:
        spacing = log_uniform(rng, 1.6, 6)
        count = min(int(420 / spacing), _MAX_SAMPLES)
        size = count * spacing
        points = np.indices((count,) * 3, np.float32).reshape(3, -1).T * np.float32(spacing)
        kind = rng.choice(3, p=(0.7, 0.18, 0.12))
        field = (_body, _building, _rock)[kind](rng, points, size)
        if kind != 1 and rng.random() < 0.75:  # closed, rather than cut off by the cube
            field = -_union(-field, 0.53 * size - _length(points - np.float32(size / 2)), 40)
        near = np.abs(field) < 30
        if kind != 1 or rng.random() < 0.6:
            field[near] += _relief(rng, points[near], spacing, 0.25 if kind == 1 else 1.0)
        field = field.reshape((count,) * 3)
        triangles = _mesh(field) * spacing
        if len(triangles) > 4000:
            return Shape(field, spacing, triangles, kind == 1)


def _length(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))


def _limb(rng: Generator, points: Array, size: float, radius: float) -> Array:
    """A tapered, flattened capsule."""
    local = (points - rng.uniform(0.15 * size, 0.85 * size, 3).astype(np.float32)) @ rotation(rng).astype(
        np.float32
    )
    half = radius * rng.uniform(0, 4)
    along = local[:, 2].clip(-half, half)
    local[:, 2] -= along
    flatten = log_uniform(rng, 1, 2.2)
    local[:, 0] *= flatten
    return (_length(local) - radius * (1 + rng.uniform(0, 0.35) * along / (half + 1))) / flatten**0.5


def _body(rng: Generator, points: Array, size: float) -> Array:
    field = _limb(rng, points, size, rng.uniform(50, 150))
    for _ in range(rng.integers(2, 8)):
        field = _union(field, _limb(rng, points, size, log_uniform(rng, 7, 80)), log_uniform(rng, 2, 25))
    return field


def _union(first: Array, second: Array, blend: float) -> Array:
    return np.asarray(
        np.minimum(first, second) - np.maximum(blend - np.abs(first - second), 0) ** 2 / (4 * blend)
    )


def _building(rng: Generator, points: Array, size: float) -> Array:
    def solid() -> Array:
        local = points - rng.uniform(0, size, 3).astype(np.float32)
        if rng.random() < 0.3:
            local = local @ rotation(rng).astype(np.float32)
        halves = [log_uniform(rng, 4, size / 2) for _ in range(3)]
        x, y, z = (np.abs(local[:, axis]) - halves[axis] for axis in range(3))
        if rng.random() < 0.3:
            x = y = _length(local[:, :2]) - halves[0] / 2
        return np.asarray(np.maximum(np.maximum(x, y), z))

    floor = points[:, 2] - np.float32(rng.uniform(0.05, 0.3) * size)
    return reduce(np.minimum, (solid() for _ in range(rng.integers(4, 12))), floor)


def _rock(rng: Generator, points: Array, size: float) -> Array:
    wavelength = log_uniform(rng, 120, 500)
    return (noise(rng, points, wavelength, log_uniform(rng, 1, 3)) - rng.uniform(0, 0.8)) * wavelength / 7


def _relief(rng: Generator, points: Array, spacing: float, strength: float) -> Array:
    """Bumps, folds and hems. Their strength varies from place to place, as from skin to cloth to hair."""
    slope, tilt = strength * log_uniform(rng, 0.004, 0.024), rng.uniform(-0.3, 0.5)
    patchy = np.exp(rng.uniform(0.2, 1.0) * noise(rng, points, rng.uniform(150, 400)).clip(-2, 1.6))
    warped = points + np.stack([noise(rng, points, 200) for _ in range(3)], 1) * rng.uniform(0, 12)
    height = np.zeros(len(points))
    wavelength = rng.uniform(110, 220)
    while wavelength > 2 * spacing:
        octave = noise(rng, warped, wavelength, log_uniform(rng, 1, 6) if rng.random() < 0.6 else 1)
        if rng.random() < 0.3:
            octave = rng.choice([-1.4, 1.4]) * (np.hypot(octave, rng.uniform(0.1, 0.5)) - 0.85)
        amplitude = slope * wavelength * (wavelength / 40) ** tilt * log_uniform(rng, 0.5, 2)
        height += octave * min(amplitude, 6) * (patchy if wavelength < 100 else 1)
        wavelength /= rng.uniform(1.6, 2.2)
    for _ in range(rng.integers(0, 4)):
        wavelength = max(log_uniform(rng, 12, 70), 3 * spacing)
        folds = noise(rng, warped, wavelength, log_uniform(rng, 6, 20))
        folds = rng.choice(
            [folds, np.hypot(folds, 0.4) - 1, 1 - np.hypot(folds, 0.4), np.maximum(folds, 0) ** 2 / 2]
        )
        patch = 0.5 + 0.5 * np.tanh(2 * noise(rng, points, rng.uniform(120, 300)) - rng.uniform(0, 1.5))
        height += strength * wavelength * log_uniform(rng, 0.03, 0.13) * patch * folds
    for _ in range(rng.integers(0, 3)):
        edge = noise(rng, points, rng.uniform(120, 400), 2) - rng.uniform(-1, 1)
        height += strength * log_uniform(rng, 0.4, 4) * np.tanh(edge * log_uniform(rng, 8, 40))
    return height


def _mesh(field: Array) -> Array:
    """Surface nets: a vertex in each cell that the surface crosses, and a quad for each crossed edge."""
    side = len(field)
    strides = np.array([side * side, side, 1])
    quads, crossings = [], []
    for axis in range(3):
        inner = np.moveaxis(field[1:-1, 1:-1, 1:-1] < 0, axis, 0)
        corner = np.argwhere(np.moveaxis(inner[1:] != inner[:-1], 0, axis)) + 1
        index = corner @ strides
        here, there = field.ravel()[index], field.ravel()[index + strides[axis]]
        u, v = strides[(axis + 1) % 3], strides[(axis + 2) % 3]
        cells = index[:, None] - np.array([0, u, u + v, v])
        quads.append(np.where(here[:, None] < 0, cells, cells[:, ::-1]))
        crossings.append(corner + np.eye(3)[axis] * (here / (here - there))[:, None])
    _, corners = np.unique(np.concatenate(quads).ravel(), return_inverse=True)
    sums = [np.bincount(corners, np.repeat(column, 4)) for column in np.concatenate(crossings).T]
    vertices = np.stack(sums, 1) / np.bincount(corners)[:, None]
    return np.asarray(vertices[corners.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)])
