"""Smooth random fields, and the small random draws that the generators share."""

from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import kernel

_SIDE, _WAVELENGTH = 128, 28


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def rotation(rng: Generator) -> Array:
    return np.asarray(Rotation.from_quat(rng.normal(size=4)).as_matrix())


def noise(rng: Generator, points: Array, wavelength: float, stretch: float = 1.0) -> Array:
    """A new field of unit variance at (n, 3) `points`. It is up to `stretch` times longer than wide."""
    matrix = rotation(rng) * stretch ** -np.array([0, rng.uniform(), 1]) * _WAVELENGTH / wavelength
    values = np.empty(len(points))
    _sample(_table(), points @ matrix + rng.uniform(0, _SIDE, 3), values)
    return values


@cache
def _table() -> Array:
    white = np.random.default_rng(0).normal(size=(_SIDE,) * 3).astype(np.float32)
    smooth = ndimage.gaussian_filter(white, _WAVELENGTH / 6, mode="wrap")
    return np.asarray(smooth / smooth.std())


@kernel
def _sample(table: Array, points: Array, values: Array) -> None:
    for i in range(len(points)):
        x, y, z = int(np.floor(points[i, 0])), int(np.floor(points[i, 1])), int(np.floor(points[i, 2]))
        u, v, w = points[i, 0] - x, points[i, 1] - y, points[i, 2] - z
        values[i] = 0
        for corner in range(8):
            a, b, c = corner >> 2, corner >> 1 & 1, corner & 1
            weight = (u if a else 1 - u) * (v if b else 1 - v) * (w if c else 1 - w)
            values[i] += weight * table[x + a & _SIDE - 1, y + b & _SIDE - 1, z + c & _SIDE - 1]
