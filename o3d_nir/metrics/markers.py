"""Tells a cloud's measured points from the rows that only mark "no return"."""

from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud
from o3d_nir.metrics.matching import position_keys

_LEAST_ROWS = 64
_LEAST_HEAP, _HEAP_RATIO = 16, 8
"""A heap has at least this many rows, and this many times as many as nine in ten positions have."""

_NO_DATA = (9999, 99999, 999999, 9999999, 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)
_HUGE = 1e30


class Markers(NamedTuple):
    """Masks: the `rows` that are no measurement, and those of them that are `repeats` of an earlier one."""

    rows: Array
    repeats: Array

    @classmethod
    def of(cls, cloud: Cloud) -> Self:
        """Heaps of rows at one position, and rows with a coordinate such as -9999, FLT_MAX or NaN."""
        rows, repeats = np.zeros((2, len(cloud)), bool)
        for i, axis in enumerate(AXES if len(cloud) else ()):
            scale, offset = (cloud.scaling.scale[i], cloud.scaling.offset[i]) if cloud.scaling else (1, 0)
            with np.errstate(all="ignore"):
                rows |= _no_data(cloud[axis], scale, offset)
        if len(cloud) >= _LEAST_ROWS:
            heaped, first = _heaps(cloud)
            rows[heaped] = repeats[heaped] = True
            repeats[first] = False
        return cls(rows, repeats)


def measured(cloud: Cloud) -> Cloud:
    """The rows that an estimate may be made from."""
    markers = Markers.of(cloud).rows
    return cloud.take(~markers) if markers.any() else cloud


def random_rows(cloud: Cloud, count: int) -> Cloud:
    """The same `count` rows each time, in their order. Every n-th row would beat with a sensor's pattern."""
    if len(cloud) <= count:
        return cloud
    return cloud.take(np.sort(np.random.default_rng(0).choice(len(cloud), count, replace=False)))


def _heaps(cloud: Cloud) -> tuple[Array, Array]:
    """The rows in heaps, and the first of each heap. At the origin, two rows are enough."""
    keys = position_keys(cloud.positions)
    ordered = np.sort(keys)
    changes = ordered[1:] != ordered[:-1]
    if changes.all():
        return np.empty(0, np.int64), np.empty(0, np.int64)
    starts = np.flatnonzero(np.append(True, changes))
    distinct, counts = ordered[starts], np.diff(starts, append=len(keys))
    usual = np.quantile(np.append(counts, 1), 0.9, method="lower")
    at_origin = distinct == position_keys(np.zeros((1, 3)))
    heaps = np.where(at_origin, counts > usual, counts >= max(_LEAST_HEAP, _HEAP_RATIO * usual))
    rows = np.flatnonzero(np.isin(keys, distinct[heaps]))
    return rows, rows[np.unique(keys[rows], return_index=True)[1]]


def _no_data(column: Array, scale: float, offset: float) -> Array:
    """A customary value counts only if it is further from all others than those are from each other."""

    def customary(stored: Array) -> Array:
        scaled = np.abs(stored * scale + offset).round(6)
        return np.isin(np.abs(stored), _NO_DATA) | np.isin(scaled, _NO_DATA) | ~(scaled < _HUGE)

    if not customary(np.array([column.min(), column.max()], np.float64)).any():
        return np.zeros(len(column), bool)
    values = column.astype(np.float64)
    others = values[~customary(values)]
    if not len(others):  # a tile of nothing but markers, or a plane in the middle of 16 bits
        return np.asarray(~((values >= 0) & (values < _HUGE)))
    span = np.ptp(others)
    return np.asarray(~((others.min() - span <= values) & (values <= others.max() + span)))
