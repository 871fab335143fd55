"""Paints a captured surface with procedural patterns and public-domain photographs."""

from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.pretraining.noise import log_uniform, noise, rotation
from o3d_nir.codecs.multiscale.pretraining.shapes import Shape

_PHOTOGRAPHS = (
    "astronaut",
    "coffee",
    "chelsea",
    "rocket",
    "immunohistochemistry",
    "brick",
    "grass",
    "gravel",
    "camera",
)
"""Bundled with scikit-image, which lists each as CC0 or free of known copyright."""

_SIDE = 320
_LUMA = np.array([0.2126, 0.7152, 0.0722])


def paint(rng: Generator, shape: Shape, places: Array) -> Array:
    """(n, 3) uint8 RGB for (n, 3) `places` near the shape's surface."""
    at = (places / shape.spacing).T
    distance = ndimage.map_coordinates(shape.field, at, order=1, mode="nearest")
    ahead = [
        ndimage.map_coordinates(shape.field, at + step[:, None], order=1, mode="nearest")
        for step in np.eye(3) / 2
    ]
    gradient = (np.stack(ahead, 1) - distance[:, None]) * 2 / shape.spacing
    slope = np.linalg.norm(gradient, axis=1) + 1e-3
    normals = gradient / slope[:, None]
    surface = places - normals * (distance / slope).clip(-1.5, 1.5)[:, None] * rng.choice([0, 0.6, 1])
    surface = surface + rng.normal(size=surface.shape) * rng.choice([0, 0, 0.1, 0.25])

    regions = np.argmax([noise(rng, surface, rng.uniform(100, 400)) for _ in range(rng.integers(1, 5))], 0)
    rgb = np.empty((len(places), 3))
    for region in np.unique(regions):
        rgb[regions == region] = _material(rng, surface[regions == region], normals[regions == region])
    light = rng.uniform(0, 0.35) * (normals @ rotation(rng)[0])
    for wavelength in (150, 50, 18):
        light += log_uniform(rng, 0.01, 0.15) * noise(rng, surface, wavelength, log_uniform(rng, 1, 4))
    rgb *= np.exp(light)[:, None]
    if rng.random() < 0.25:  # scans that disagree on exposure, interleaved
        rgb *= (
            1 + log_uniform(rng, 0.02, 0.25) * (rng.normal(size=len(rgb)) > noise(rng, surface, 100))[:, None]
        )
    grain = log_uniform(rng, 0.1, 2.5) if rng.random() < 0.8 else log_uniform(rng, 2, 10)
    rgb += grain * (rng.normal(size=(len(rgb), 1)) + rng.uniform(0, 0.7) * rng.normal(size=rgb.shape))
    return np.rint(rgb.clip(0, 255)).astype(np.uint8)


def _material(rng: Generator, surface: Array, normals: Array) -> Array:
    """One picture, projected along whichever of three directions faces the surface."""
    picture = (_photograph, _leaves, _print)[rng.choice(3, p=(0.5, 0.25, 0.25))](rng)
    pixels = log_uniform(rng, 0.6, 2.5)
    blur = pixels * log_uniform(rng, 0.15, 0.8)
    luma = (picture @ _LUMA)[..., None]
    chroma = ndimage.gaussian_filter(picture - luma, (blur * rng.uniform(1, 2),) * 2 + (0,))
    luma = ndimage.gaussian_filter(luma, (blur, blur, 0))
    hue = Rotation.from_rotvec(np.full(3, rng.uniform(0, 3.7))).as_matrix()
    picture = luma + chroma @ hue * log_uniform(rng, 0.3, 1.8)
    contrast = rng.uniform(0.6, 1.2) if rng.random() < 0.6 else log_uniform(rng, 0.05, 0.7)
    base = rng.uniform(40, 190) * np.exp(rng.normal(0, 0.25, 3))
    picture = base + (picture - picture.mean((0, 1))) * contrast * base / base.mean()

    frame = rotation(rng) if rng.random() < 0.7 else np.eye(3)
    local = surface @ frame * pixels + rng.uniform(0, _SIDE, 3)
    facing, rows = np.abs(normals @ frame).argmax(1), np.arange(len(surface))
    at = [local[rows, (facing + 1) % 3], local[rows, (facing + 2) % 3]]
    order = rng.choice([0, 1, 1, 1])
    return np.stack(
        [ndimage.map_coordinates(picture[..., c], at, order=order, mode="mirror") for c in range(3)], 1
    )


@cache
def _load(name: str) -> Array:
    from skimage import data

    return np.atleast_3d(getattr(data, name)()) * np.ones(3, np.float32)


def _photograph(rng: Generator) -> Array:
    picture = _load(_PHOTOGRAPHS[rng.integers(len(_PHOTOGRAPHS))])
    top, left = (rng.integers(max(side - _SIDE, 1)) for side in picture.shape[:2])
    return picture[top : top + _SIDE, left : left + _SIDE]


def _palette(rng: Generator, least: int, most: int) -> Array:
    count = int(rng.integers(least, most))
    return np.asarray(
        (rng.uniform(10, 240, (count, 1)) * np.exp(rng.normal(0, 0.35, (count, 3)))).clip(0, 255)
    )


def _leaves(rng: Generator) -> Array:
    """Dead leaves: ellipses of all sizes, each covering the last, which share photographs' statistics."""
    picture = np.full((_SIDE, _SIDE, 3), 128.0)
    palette, smallest = _palette(rng, 3, 30), log_uniform(rng, 2, 7)
    for radius in np.minimum(smallest / np.sqrt(rng.uniform(1e-3, 1, int(18_000 / smallest**1.7))), 70):
        centre, turn, thin = rng.uniform(0, _SIDE, 2), rng.uniform(0, np.pi), log_uniform(rng, 1, 4)
        box = tuple(slice(max(int(c - radius), 0), min(int(c + radius) + 1, _SIDE)) for c in centre)
        y, x = (axis - c for axis, c in zip(np.ogrid[box], centre, strict=True))
        u, v = x * np.cos(turn) + y * np.sin(turn), (y * np.cos(turn) - x * np.sin(turn)) * thin
        picture[box][u * u + v * v < radius**2] = palette[rng.integers(len(palette))] * rng.uniform(0.85, 1.1)
    return picture


def _print(rng: Generator) -> Array:
    """Printed cloth: stripes, checks and contour bands in a few inks."""
    plane = np.indices((_SIDE, _SIDE, 1), float).reshape(3, -1).T
    palette = _palette(rng, 2, 7)
    picture = np.tile(palette[0], (len(plane), 1))
    for _ in range(rng.integers(1, 4)):
        period = log_uniform(rng, 4, 40)
        phase = rng.choice([0, 1]) * plane @ rotation(rng)[0] / period
        for octave in (1, 2.5):
            phase += (
                log_uniform(rng, 0.1, 1) / octave * noise(rng, plane, period * rng.uniform(3, 8) / octave)
            )
        inked = np.sin(2 * np.pi * phase) > rng.uniform(-0.2, 0.8) + rng.uniform(0, 1) * noise(
            rng, plane, period * 6
        )
        picture[inked] += (palette[rng.integers(1, len(palette))] - picture[inked]) * rng.uniform(0.5, 1)
    return picture.reshape(_SIDE, _SIDE, 3)
