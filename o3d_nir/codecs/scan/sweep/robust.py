"""Fits that pay no heed to outliers, most of them for each laser apart."""

import numpy as np

from o3d_nir.cloud import Array


def typical(errors: Array) -> float:
    """The median size."""
    return float(np.median(np.abs(errors[:: len(errors) // 4096 + 1]))) if len(errors) else 0.0


def wrapped(values: Array, period: float) -> Array:
    return np.asarray(values - period * np.rint(values / period))


def trust(errors: Array, scale: float) -> Array:
    """Weights that are near 1 up to the `scale`, and then fall with the fourth power."""
    return np.asarray(1 / (1 + (errors / scale) ** 2) ** 2)


def medians(values: Array, groups: Array, count: int) -> Array:
    """Each group's upper median, or 0 where it is empty."""
    sizes = np.bincount(groups, minlength=count)
    order = np.argsort(values)
    ordered = np.append(values[order[np.argsort(groups[order].astype(np.int32), kind="stable")]], 0)
    return np.where(sizes > 0, ordered[np.cumsum(sizes) - sizes + sizes // 2], 0)


def means(values: Array, weights: Array, groups: Array, count: int) -> Array:
    return np.bincount(groups, weights * values, count) / np.maximum(
        np.bincount(groups, weights, count), 1e-300
    )


def levels(y: Array, noise: Array, groups: Array, count: int) -> Array:
    """Each group's constant that fits y, whose errors are about `noise`."""
    found = medians(y, groups, count)
    errors = (y - found[groups]) / noise
    weights = trust(errors, 8 * max(typical(errors), 1)) / noise**2
    return np.asarray(found + means(y - found[groups], weights, groups, count))


def lines(x: Array, y: Array, noise: Array, groups: Array, count: int) -> tuple[Array, Array]:
    """Each group's intercept and slope. The slopes are 0 unless they clearly fit better."""
    flat = levels(y, noise, groups, count)
    errors = flat_errors = (y - flat[groups]) / noise
    if typical(errors) < 1:
        return flat, np.zeros(count)
    for _ in range(6):
        spread = np.maximum(medians(np.abs(errors), groups, count), 1)
        weights = trust(errors / spread[groups], 6) / noise**2
        mean_x, mean_y = means(x, weights, groups, count), means(y, weights, groups, count)
        dx, dy = x - mean_x[groups], y - mean_y[groups]
        variance = means(dx * dx, weights, groups, count) + 1e-12 * mean_x**2 + 1e-300
        slopes = means(dx * dy, weights, groups, count) / variance
        errors = (dy - slopes[groups] * dx) / noise
    if rough_bits(errors) > rough_bits(flat_errors) - 0.3:
        return flat, np.zeros(count)
    return mean_y - slopes * mean_x, slopes


def rough_bits(errors: Array) -> float:
    """About how the mean cost of these errors grows, in units of their noise."""
    return float(np.log2(1 + np.abs(errors)).mean())


def solve(design: Array, errors: Array, weights: Array) -> Array:
    """Weighted least squares for a (parameters, n) `design`. What the data do not show stays 0."""
    normal = (design * weights) @ design.T
    scale = 1 / np.sqrt(np.maximum(normal.diagonal(), 1e-300))
    balanced = normal * scale * scale[:, None] + 1e-11 * np.eye(len(scale))
    return np.asarray(scale * np.linalg.solve(balanced, scale * (design @ (weights * errors))))


def lagged(groups: Array, lag: int) -> tuple[Array, Array]:
    """The pairs of rows of one group that are `lag` apart among its rows."""
    order = np.argsort(groups.astype(np.int16), kind="stable")
    same = groups[order[:-lag]] == groups[order[lag:]]
    return order[:-lag][same], order[lag:][same]


def scattered(groups: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` pairs of rows of one group, at any distance from each other."""
    random = np.random.default_rng(0)
    rows = random.choice(len(groups), min(2 * count, len(groups)), replace=False)
    first, second = lagged(groups[rows], 1)
    return rows[first[::2]], rows[second[::2]]


def thinned(groups: Array, each: int) -> Array:
    """About `each` rows of every group, in their order."""
    return np.flatnonzero(np.random.default_rng(0).random(len(groups)) * np.bincount(groups)[groups] < each)
