"""Pairs each point of one cloud with its nearest in another, keeping all that are equally near."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.metrics.cells import TIE, CellIndex

# Few points have many equally near neighbours, so the search widens only for those that need it.
_SEARCH_WIDTHS = (4, 12, 30)
_ROUNDS = 4  # of ever wider cells
_EFFORT = 64  # the distances that a round may work out in crowded cells, for each target
_BLOCK = 1 << 14


@dataclass
class Points:
    """A cloud's distinct, finite points: (n, 3) float64 positions, uint8 colours and float64 normals."""

    positions: Array
    colors: Array | None
    normals: Array | None

    @classmethod
    def of(cls, positions: Array, colors: Array | None, normals: Array | None = None) -> Self:
        """Of a cloud's rows. Duplicates get their mean colour, rounded down as in pc_error."""
        keep = finite_rows(positions)
        repeated, first, group = _duplicates(positions, keep)
        keep[repeated] = False
        keep[repeated[first]] = True
        if colors is not None and len(repeated):
            colors = colors.copy()
            sums = np.stack([np.bincount(group, channel) for channel in colors[repeated].T], axis=1)
            colors[repeated[first]] = sums // np.bincount(group)[:, None]
        rows = slice(None) if keep.all() else keep
        return cls(
            positions[rows], *(None if values is None else values[rows] for values in (colors, normals))
        )

    @cached_property
    def tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import, and seldom needed without D2

        return KDTree(self.positions, leafsize=24, balanced_tree=False, compact_nodes=False)


@dataclass(frozen=True)
class Match:
    """For each of n points, its nearest among the m of another cloud."""

    distances: Array  # (n,)
    pairs: tuple[Array, Array]  # a point and a nearest, for each of the equally near

    @property
    def counts(self) -> Array:
        """(n,): how many are equally near."""
        return np.bincount(self.pairs[0], minlength=len(self.distances))


def match_both(a: Points, b: Points, ties: bool) -> tuple[Match, Match]:
    """From `a` to `b`, and back. Without `ties`, only the distances count."""
    if np.array_equal(a.positions, b.positions):
        rows = np.arange(len(a.positions))
        same = Match(np.zeros(len(rows)), (rows, rows))
        return same, same
    move = _small_move(a.positions, b.positions)
    with ThreadPoolExecutor(2) as pool:
        forth, back = pool.map(lambda source, target: _match(source, target, ties, move), (a, b), (b, a))
    return forth, back


def finite_rows(positions: Array, limit: float = 1e150) -> Array:
    """Rows within `limit`. By default, those whose squared distances float64 can hold."""
    if max(positions.max(initial=0), -positions.min(initial=0)) < limit:  # false with any NaN
        return np.ones(len(positions), bool)
    usable = np.abs(positions) < limit
    return usable[:, 0] & usable[:, 1] & usable[:, 2]


def in_blocks(order: Array) -> Iterator[Array]:
    """Neighbours are searched much faster one after another, as in a tree's order."""
    return (order[start : start + _BLOCK] for start in range(0, len(order), _BLOCK))


def position_keys(positions: Array) -> Array:
    """(n,) uint64: a hash of each row of the (n, 3) float64 positions."""
    key = np.zeros(len(positions), np.uint64)
    for axis in positions.T:
        key ^= (axis + 0.0).view(np.uint64)  # the sum turns -0.0 into 0.0
        key ^= key >> 32
        key *= 0x9E3779B97F4A7C15
    return key


def _duplicates(positions: Array, among: Array) -> tuple[Array, Array, Array]:
    """Rows that may share a position; among those, the first of each position, and each one's group."""
    # Sorting whole rows is slow, so a hash first rules out the rows that are surely alone.
    key = position_keys(positions)
    ordered = np.sort(key)
    rows = np.flatnonzero(np.isin(key, ordered[1:][ordered[1:] == ordered[:-1]]) & among)
    _, first, group = np.unique(positions[rows], axis=0, return_index=True, return_inverse=True)
    return rows, first, group.ravel()


def _small_move(before: Array, after: Array) -> float | None:
    """The longest move, if `after` is `before` with each row moved a little. No nearest point is further."""
    if before.shape != after.shape:
        return None
    moves = before - after
    longest = math.sqrt(np.einsum("ij,ij->i", moves, moves).max())
    return longest if longest < np.ptp(before[:: len(before) // 500 + 1], axis=0).max() / 1000 else None


def _match(source: Points, target: Points, ties: bool, move: float | None) -> Match:
    """Ever wider cells find nearly all, and a tree the rest. No point's nearest is further than `move`."""
    distances, pairs = np.empty(len(source.positions)), []
    rest = np.arange(len(distances))
    # CellIndex far smaller than the points' spacing would be mostly empty, so those for a small move are
    # wider.
    reach = 6 * move if move else _usual_reach(source.positions, target.positions)
    cells, widening = None, 1.0
    for _ in range(_ROUNDS):
        cells = CellIndex.of(target.positions, reach * widening, cells)
        crowd = 256 + _EFFORT * len(target.positions) // len(rest)
        for rows in in_blocks(rest):
            distances[rows], (row, column) = cells.nearest(source.positions.take(rows, axis=0), ties, crowd)
            pairs.append((rows[row], column))
        if not len(rest := rest[np.isnan(distances[rest])]):
            break
        # The fewer are left, the more points each can afford to look at.
        widening = max(2 * widening, math.sqrt(len(target.positions) / len(rest)) / 2)
    for rows in in_blocks(rest):
        pairs += _search_tree(source, target, rows, distances, _SEARCH_WIDTHS if ties else (1,))
    points, nearest = map(np.concatenate, zip(*pairs, strict=True))
    return Match(distances, (points, nearest))


def _usual_reach(sources: Array, targets: Array) -> float:
    """About the targets' spacing on a surface, from a sample of both. It decides only the search's speed."""
    rng = np.random.default_rng(0)
    some = targets.take(rng.integers(len(targets), size=len(targets) // 64 + 1), axis=0).T.copy()
    queries = sources[rng.integers(len(sources), size=31)]
    squares = [np.square(some - query[:, None]).sum(axis=0).min() for query in queries]
    return math.sqrt(np.median(squares)) / 2.5


def _search_tree(
    source: Points, target: Points, rows: Array, distances: Array, widths: tuple[int, ...]
) -> Iterator[tuple[Array, Array]]:
    """Fills in the distances of these rows, and yields their pairs."""
    for width in widths:
        found, columns = target.tree.query(source.positions[rows], range(1, width + 1), workers=-1)
        distances[rows] = found[:, 0]
        tied = found <= found[:, :1] * TIE
        unfinished = tied[:, -1] & (width < widths[-1])
        tied[unfinished] = False
        row, rank = np.nonzero(tied)
        yield rows[row], columns[row, rank]
        rows = rows[unfinished]
