"""Procedural streets and rooms around the origin, and the distances at which rays meet them."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import inline, kernel

BOX, POST, BALL = range(3)
_SHAPE, _CENTRE, _HALVES, _YAW, _DEPTH, _ALBEDO = 0, 1, 4, 7, 8, 9
"""A solid's columns. Light goes about `_DEPTH` metres into foliage, and not at all into anything else."""


class Hits(NamedTuple):
    """(n,) each. A ray that meets nothing has an infinite distance."""

    distances: Array
    albedos: Array


@dataclass(frozen=True, eq=False)
class Scenery:
    """(n, 10) `solids` on a ground `height` below the origin, whose relief is a sum of (n, 4) `waves`."""

    solids: Array
    height: float
    waves: Array

    @classmethod
    def random(cls, random: np.random.Generator) -> Self:
        height = random.uniform(0.4, 2.3)
        solids = np.array(_room(random, height) if random.random() < 0.35 else _street(random, height))
        lengths = np.exp(random.uniform(math.log(0.1), math.log(60), 16))
        angles, phases = random.uniform(0, 2 * math.pi, (2, 16))
        amplitudes = lengths**0.6 * np.exp(random.uniform(math.log(2e-4), math.log(6e-3)))
        waves = np.stack(
            [6.3 * np.cos(angles) / lengths, 6.3 * np.sin(angles) / lengths, phases, amplitudes], 1
        )
        return cls(solids, height, waves)

    def cast(self, directions: Array, random: np.random.Generator) -> Hits:
        """Along (n, 3) unit vectors from the origin."""
        down = np.maximum(-directions[:, 2], 1e-9)
        distances = self.height / down
        ground = directions[:, :2] * np.minimum(distances, 1e3)[:, None]
        relief = np.sin(ground @ self.waves[:, :2].T + self.waves[:, 2]) @ self.waves[:, 3]
        distances = np.where(distances < 300, distances + relief.clip(-self.height / 2, None) / down, np.inf)
        hits = Hits(distances, np.full(len(down), 0.1) * (0.4 + down))
        _meet(self.solids, directions, random.exponential(size=len(down)), hits)
        return hits


def _solid(
    random: np.random.Generator, shape: int, centre: tuple[float, ...], halves: Array, **more: float
) -> Array:
    yaw, depth = more.get("yaw", random.uniform(0, math.pi)), more.get("depth", 0.0)
    return np.array([shape, *centre, *halves, yaw, depth, np.exp(random.uniform(-3.5, 0))])


def _spot(random: np.random.Generator, nearest: float, farthest: float) -> tuple[float, float]:
    distance, angle = nearest + (farthest - nearest) * random.random() ** 1.5, random.uniform(0, 2 * math.pi)
    return distance * math.cos(angle), distance * math.sin(angle)


def _room(random: np.random.Generator, height: float) -> list[Array]:
    halves = np.exp(random.uniform(np.log([1.5, 1.5, 2.5]), np.log([15, 15, 5])))
    yaw, reach = random.uniform(0, math.pi), float(halves[:2].max())
    solids = [_solid(random, BOX, (*random.uniform(-1, 1, 2), 0), halves, yaw=yaw)]
    for _ in range(random.integers(10, 120)):
        size = np.exp(random.uniform(math.log(0.02), math.log(0.7), 3))
        centre = (*_spot(random, 0.4 + 1.5 * size[:2].max(), reach + 1), random.uniform(-height, 1.5))
        shape = int(random.choice([BOX, BOX, POST, BALL]))
        solids.append(_solid(random, shape, centre, size, yaw=yaw + random.normal(0, 0.3)))
    return solids


def _street(random: np.random.Generator, height: float) -> list[Array]:
    yaw, reach, solids = random.uniform(0, math.pi), random.uniform(25, 90), []
    for side in (-1, 1):
        aside = side * (random.uniform(3, 10) + 30)
        centre = (-aside * math.sin(yaw), aside * math.cos(yaw), -height)
        solids.append(_solid(random, BOX, centre, np.array([100, 30, random.uniform(0.05, 0.2)]), yaw=yaw))
    for _ in range(random.integers(2, 25)):
        size = random.uniform([2, 0.2, 2], [14, 8, 20])
        centre = (*_spot(random, 3 + 1.5 * size[:2].max(), reach + 20), -height)
        solids.append(_solid(random, BOX, centre, size, yaw=yaw + random.normal(0, 0.1)))
    for _ in range(random.integers(0, 30)):
        x, y = _spot(random, 4, reach / 2)
        heading = yaw + random.normal(0, 0.3)
        solids.append(_solid(random, BOX, (x, y, 0.6 - height), np.array([2.1, 0.9, 0.35]), yaw=heading))
        solids.append(_solid(random, BALL, (x, y, 0.8 - height), np.array([2.0, 1.0, 0.8]), yaw=heading))
    for _ in range(random.integers(5, 70)):
        radius, (x, y) = np.exp(random.uniform(-3.5, -1)), _spot(random, 2, reach / 2)
        solids.append(_solid(random, POST, (x, y, -height), np.array([radius, radius, random.uniform(1, 7)])))
    for _ in range(int(np.exp(random.uniform(0, 4.8)))):
        size = random.uniform(0.7, 1.3, 3) * np.exp(random.uniform(-0.7, 1.4))
        centre = (*_spot(random, 2 + size.max(), reach), random.uniform(0, 2) * size[2] - height)
        solids.append(_solid(random, BALL, centre, size, depth=np.exp(random.uniform(-3.5, 0.7))))
    return solids


@inline
def _slab(origin: float, direction: float, near: float, far: float) -> tuple[float, float]:
    first, second = (-1 - origin) / direction, (1 - origin) / direction
    return max(near, min(first, second)), min(far, max(first, second))


@kernel
def _meet(solids: Array, directions: Array, depths: Array, hits: Hits) -> None:
    """Shortens the rays that meet a solid. Each is seen in its own frame, in which it spans -1 to 1."""
    for k in range(len(solids)):
        shape, c, s = solids[k, _SHAPE], math.cos(solids[k, _YAW]), math.sin(solids[k, _YAW])
        a, b, h = solids[k, _HALVES], solids[k, _HALVES + 1], solids[k, _HALVES + 2]
        x, y, z = -solids[k, _CENTRE], -solids[k, _CENTRE + 1], -solids[k, _CENTRE + 2] / h
        x, y = (c * x + s * y) / a, (c * y - s * x) / b
        for i in range(len(directions)):
            u, v = (
                (c * directions[i, 0] + s * directions[i, 1]) / a,
                (c * directions[i, 1] - s * directions[i, 0]) / b,
            )
            w, ball = directions[i, 2] / h, 1.0 if shape == BALL else 0.0
            near, far = _slab(z, w, -np.inf, np.inf)
            if shape == BOX:
                near, far = _slab(x, u, near, far)
                near, far = _slab(y, v, near, far)
            else:
                square, along = u * u + v * v + ball * w * w, x * u + y * v + ball * z * w
                gap = along * along - square * (x * x + y * y + ball * z * z - 1)
                if gap < 0:
                    continue
                near, far = (
                    max(near, (-along - math.sqrt(gap)) / square),
                    min(far, (-along + math.sqrt(gap)) / square),
                )
            distance = near + solids[k, _DEPTH] * depths[i] if near > 0 else far
            if near < far and 0 < distance <= min(far, hits.distances[i]):
                hits.distances[i] = distance
                hits.albedos[i] = solids[k, _ALBEDO] / (1 + min(solids[k, _DEPTH] * 8, 1.0) * depths[i])
