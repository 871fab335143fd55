"""Finds a point's nearest, with ties, where they are close by: several times as fast as a k-d tree there."""

from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.entropy.mixing import scramble
from o3d_nir.kernels.jit import inline, kernel

TIE = 1 + 1e-9
"""Distances within this ratio count as equal."""

_MOST_TIES = 12


class CellIndex(NamedTuple):
    """Points in buckets, by their cubic cells. Bucket k holds `points[starts[k]:starts[k + 1]]`."""

    side: float
    starts: Array
    points: Array
    rows: Array

    @classmethod
    def of(cls, positions: Array, reach: float, spent: Self | None = None) -> Self:
        """For (n, 3) finite float64 positions, and searches as far as `reach`.

        `spent` are earlier cells of the same positions, whose memory these take over.
        """
        side = max(2.02 * reach, max(positions.max(), -positions.min()) * 2.0**-36, 1e-100)
        if spent is None:
            starts = np.empty((8 << max(len(positions) // 8, 1).bit_length()) + 2, np.int32)
            spent = cls(side, starts, np.empty(positions.shape), np.empty(len(positions), np.int32))
        cells = spent._replace(side=side)
        cells.starts[:] = 0
        _fill(cells, np.ascontiguousarray(positions))
        return cells

    def nearest(self, queries: Array, paired: bool = True, crowd: int = 256) -> tuple[Array, Array]:
        """Each query's distance, and if `paired` (2, m) int32: pairs of a query and one of its nearest rows.

        The distance is NaN, with no pairs, where nothing is within reach or over `crowd` points are near.
        """
        crowd = min(crowd, len(self.points))
        distances, pairs = np.empty(len(queries)), np.empty((2, _MOST_TIES * len(queries) + crowd), np.int32)
        seen = np.empty(crowd), np.empty(crowd, np.int32)
        count = _search(self, np.ascontiguousarray(queries), paired, seen, distances, pairs)
        return distances, pairs[:, :count].copy()


@inline
def _cell(cells: CellIndex, value: float) -> tuple[int, int, float]:
    """Along one axis: the cell, the step to the nearer of the two beside it, and at most the squared gap."""
    place = min(max(value * (1 / cells.side), -(2.0**40)), 2.0**40)
    part = place - np.floor(place)
    gap = max(min(part, 1 - part) - 1e-4, 0.0) * cells.side
    return int(np.floor(place)), -1 if part < 0.5 else 1, gap * gap


@inline
def _bucket(cells: CellIndex, x: int, y: int, z: int) -> int:
    """CellIndex that touch differ in parity, so no search meets a bucket twice."""
    mixed = scramble(scramble(x >> 1, y >> 1), z >> 1)
    return (mixed << 3 | (x & 1) << 2 | (y & 1) << 1 | z & 1) & len(cells.starts) - 3


@inline
def _home(cells: CellIndex, positions: Array, i: int) -> int:
    x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
    return _bucket(cells, _cell(cells, x)[0], _cell(cells, y)[0], _cell(cells, z)[0])


@kernel
def _fill(cells: CellIndex, positions: Array) -> None:
    starts = cells.starts
    for i in range(len(positions)):
        starts[_home(cells, positions, i) + 2] += 1
    for k in range(1, len(starts)):
        starts[k] += starts[k - 1]
    for i in range(len(positions)):
        bucket = _home(cells, positions, i) + 1
        cells.rows[starts[bucket]] = i
        for axis in range(3):
            cells.points[starts[bucket], axis] = positions[i, axis]
        starts[bucket] += 1


@kernel
def _search(
    cells: CellIndex, queries: Array, paired: bool, seen: tuple[Array, Array], distances: Array, pairs: Array
) -> int:
    """`seen` has room for one query's squared distances and rows, so that no loop over points branches."""
    points, (squares, rows), count = cells.points, seen, 0
    for i in range(len(queries)):
        x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
        a, to_a, gap_a = _cell(cells, x)
        b, to_b, gap_b = _cell(cells, y)
        c, to_c, gap_c = _cell(cells, z)
        best, held = (0.499 * cells.side) ** 2, 0
        for k in range(8):
            if (k & 1) * gap_a + (k >> 1 & 1) * gap_b + (k >> 2) * gap_c > best:
                continue
            bucket = _bucket(cells, a + (k & 1) * to_a, b + (k >> 1 & 1) * to_b, c + (k >> 2) * to_c)
            first, end = cells.starts[bucket], cells.starts[bucket + 1]
            if held + end - first > len(squares):
                best = np.inf
                break
            for j in range(np.uint64(first), np.uint64(end)):
                square = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
                squares[np.uint64(held)], rows[np.uint64(held)] = square, cells.rows[j]
                best, held = min(best, square), held + 1
            if best < min(gap_a, gap_b, gap_c):
                break
        ties = 0
        for j in range(held if paired else 0):
            pairs[0, np.uint64(count + ties)], pairs[1, np.uint64(count + ties)] = i, rows[j]
            ties += squares[j] <= best * (TIE * TIE)
        found = ties <= _MOST_TIES and best < (0.498 * cells.side) ** 2
        distances[i] = np.sqrt(best) if found else np.nan
        count += ties if found else 0
    return count
