"""The ways in which a surface becomes voxels: voxelisers, depth cameras, scanners and random samples."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.pretraining.noise import log_uniform, noise, rotation
from o3d_nir.codecs.multiscale.pretraining.shapes import Shape
from o3d_nir.kernels.jit import kernel
from o3d_nir.kernels.keys import distinct, to_keys, to_voxels

_MAX_POINTS = 6_000_000


@dataclass(frozen=True)
class Capture:
    """Sorted `voxels`. A place `p` on the shape is at `p @ turn + shift` among them."""

    voxels: Array
    turn: Array
    shift: Array


def capture(rng: Generator, shape: Shape) -> Capture:
    while True:
        upright = Rotation.from_euler("z", rng.choice([0, rng.uniform(0, 7)])).as_matrix()[
            :, rng.permutation(3)
        ]
        turn = upright if shape.built and rng.random() < 0.6 else rotation(rng)
        triangles = shape.triangles @ turn
        if rng.random() < 0.2:
            triangles = triangles[
                noise(rng, triangles[:, 0], log_uniform(rng, 30, 200)) < rng.uniform(0.8, 2)
            ]
        method = rng.choice(6, p=(0.38, 0.22, 0.05, 0.17, 0.12, 0.06))
        points = (_rasterised, _subdivided, _thickened, _scanned, _scattered, _thinned)[method](
            rng, triangles
        )
        if len(points) > 5000:
            shift = rng.uniform(0, 16, 3) - np.floor([axis.min() for axis in points.T])
            shift = np.floor(shift) + 0.5
            return Capture(to_voxels(distinct(to_keys((points + shift).astype(np.int64)))), turn, shift - 0.5)


def _rasterised(rng: Generator, triangles: Array) -> Array:
    """Rays along all three axes. Fine rays find every voxel touched; coarse ones, a fused mesh's vertices."""
    rays = rng.choice([1, 2, 3, 4, rng.uniform(1, 3), log_uniform(rng, 0.28, 1)])
    phase = (rng.choice([0, 0.5]) if rays % 2 == 0 else 0) / rays
    frames = [np.roll(np.eye(3), axis, 0) for axis in range(3)]
    return np.concatenate([_cast(triangles - phase, frame, np.full(2, 1 / rays)) + phase for frame in frames])


def _subdivided(rng: Generator, triangles: Array) -> Array:
    """A lattice of points on each triangle, as a mesh sampler gives."""
    edges = triangles[:, 1:] - triangles[:, :1]
    side = np.linalg.norm(edges, axis=2).mean() / 1.2
    count = max(
        min(round(side / log_uniform(rng, 0.22, 0.75)), int((2 * _MAX_POINTS / len(edges)) ** 0.5)), 2
    )
    if rng.random() < 0.4:
        return _random_points(rng, triangles, len(triangles) * count * count // 2)
    lattice = np.array([(i, j) for i in range(count) for j in range(count - i)]) + rng.uniform(0, 0.5)
    return np.asarray((triangles[:, :1] + (lattice / count) @ edges).reshape(-1, 3))


def _thickened(rng: Generator, triangles: Array) -> Array:
    """Every voxel within some distance of the surface, as a volumetric fusion gives."""
    points = np.concatenate(
        [_cast(triangles, np.roll(np.eye(3), axis, 0), np.full(2, 0.5)) for axis in range(3)]
    )
    radius = rng.uniform(0.55, 0.9)
    near = []
    for corner in np.ndindex(2, 2, 2):
        voxels = np.floor(points) + corner
        near.append(voxels[((voxels - points) ** 2).sum(1) < radius**2])
    return np.concatenate(near)


def _scanned(rng: Generator, triangles: Array) -> Array:
    """A few views on regular rays, with noise and steps in depth, not quite registered."""
    spacing, blur = log_uniform(rng, 0.45, 3), log_uniform(rng, 0.02, 0.8)
    step, slip = rng.choice([1e-6, log_uniform(rng, 0.5, 3)]), rng.uniform(0, 0.7)
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    views = []
    for _ in range(rng.integers(1, 7)):
        frame = rotation(rng) if rng.random() < 0.7 else np.eye(3)[:, rng.permutation(3)]
        facing = normals @ frame[:, 2] > 0.15 * np.linalg.norm(normals, axis=1)
        local = _cast(triangles[facing], frame, spacing * np.array([1, rng.choice([1, 1, 3])])) @ frame
        local[:, 2] += blur * (rng.normal(size=len(local)) * rng.uniform() + noise(rng, local, spacing * 6))
        local[:, 2] = np.rint(local[:, 2] / step) * step
        views.append(local @ frame.T + rng.normal(0, slip, 3))
    return np.concatenate(views)


def _scattered(rng: Generator, triangles: Array) -> Array:
    """Random samples, from dense to far apart, with noise that may be as deep as foliage in places."""
    area = np.linalg.norm(
        np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]), axis=1
    )
    points = _random_points(rng, triangles, int(area.sum() / 2 * log_uniform(rng, 0.03, 5)))
    points = points[rng.random(len(points)) < np.exp(rng.uniform(0, 1) * (noise(rng, points, 200) - 1))]
    depth = log_uniform(rng, 0.03, 0.8) * np.exp(rng.uniform(0, 1.2) * noise(rng, points, 150))
    return np.asarray(points + rng.normal(size=points.shape) * depth[:, None])


def _thinned(rng: Generator, triangles: Array) -> Array:
    """The mean of each cell of a coarser grid, as voxel downsampling gives."""
    points = _random_points(rng, triangles, 1_500_000)
    points += rng.normal(0, log_uniform(rng, 0.05, 1), points.shape)
    cells = ((points - points.min()) / log_uniform(rng, 1.2, 4)).astype(np.int64)
    _, cell, counts = np.unique(to_keys(cells), return_inverse=True, return_counts=True)
    return np.stack([np.bincount(cell, axis) / counts for axis in points.T], 1)


def _random_points(rng: Generator, triangles: Array, count: int) -> Array:
    edges = triangles[:, 1:] - triangles[:, :1]
    area = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    counts = rng.poisson(area * min(count, _MAX_POINTS) / area.sum())
    weights = rng.random((counts.sum(), 2))
    weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
    return np.asarray(
        triangles[:, 0].repeat(counts, 0) + np.einsum("ij,ijk->ik", weights, edges.repeat(counts, 0))
    )


def _cast(triangles: Array, frame: Array, spacing: Array) -> Array:
    """Every hit of a lattice of rays along the last column of `frame`."""
    scale = np.append(spacing, 1)
    hits = np.empty((_MAX_POINTS, 3))
    count = _hit(np.ascontiguousarray(triangles @ frame / scale), hits)
    return np.asarray(hits[:count] * scale @ frame.T)


@kernel
def _hit(triangles: Array, hits: Array) -> int:
    count = 0
    for corners in triangles:
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = corners[0], corners[1], corners[2]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        for x in range(int(np.ceil(min(ax, bx, cx))), int(np.floor(max(ax, bx, cx))) + 1):
            for y in range(int(np.ceil(min(ay, by, cy))), int(np.floor(max(ay, by, cy))) + 1):
                u = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
                v = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
                if u >= 0 and v >= 0 and u + v <= 1 and count < len(hits):
                    hits[count, 0], hits[count, 1], hits[count, 2] = x, y, az + u * (bz - az) + v * (cz - az)
                    count += 1
    return count
