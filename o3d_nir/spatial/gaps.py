"""How far apart rows lie, which tells what their order is worth.

A gap is log2 of the distance between two rows, summed over the axes. `positions` is the columns x, y and z.
"""

from collections.abc import Sequence

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud

_LAGS = 128
"""A spinning lidar comes back to the same laser within so many rows."""


def mean_gap(positions: Sequence[Array], first: Array, second: Array) -> float:
    """Between each of the `first` rows and its `second`."""
    return float(_gaps(positions, first, second).mean())


def gaps_by_lag(positions: Sequence[Array], longest: int, samples: int = 48) -> Array:
    """The mean gap from a row to that 1, 2, ... `longest` rows before it."""
    longest = min(longest, len(positions[0]) // 4)
    rows = np.linspace(longest, len(positions[0]) - 1, samples).astype(np.int64)[:, None]
    return np.asarray(_gaps(positions, rows, rows - np.arange(1, longest + 1)).mean(axis=0))


def is_shuffled(cloud: Cloud) -> bool:
    """Whether rows that follow each other lie over half as far apart as any two."""
    if len(cloud) < 4 * _LAGS:
        return False
    positions = [cloud[axis] for axis in AXES]
    anywhere = mean_gap(positions, *np.random.default_rng(0).integers(len(cloud), size=(2, 512)))
    return bool(gaps_by_lag(positions, _LAGS, 512).min() > anywhere - 1 and anywhere)


def bounded(values: Array) -> Array:
    """As float64, with NaN for any that is too large to compute with."""
    with np.errstate(all="ignore"):
        return np.where(np.abs(values) < 1e100, values.astype(np.float64), np.nan)


def _gaps(positions: Sequence[Array], first: Array, second: Array) -> Array:
    """Repeated and missing points count as typical ones."""
    with np.errstate(all="ignore"):
        gaps = np.log2(sum(np.abs(bounded(axis[first]) - bounded(axis[second])) for axis in positions))
    known = np.isfinite(gaps)
    return np.where(known, gaps, gaps[known].mean() if known.any() else 0)
