"""Tiles for a cloud whose order must be kept, but says nothing about where its points lie.

A run of such rows is a thin scatter over the whole scene: it codes badly, and a box must read them all.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from o3d_nir.bitstream.grid import Grid, voxels_of
from o3d_nir.bitstream.interface import Box
from o3d_nir.bitstream.request import joined
from o3d_nir.cloud import Array, Cloud
from o3d_nir.jobs.cuts import Buckets, Cut, divide

_PAIRS, _LAGS = 512, 128
"""A spinning lidar comes back to the same laser within `_LAGS` rows."""


def is_shuffled(cloud: Cloud) -> bool:
    """Whether rows that follow each other lie about as far apart as any two."""
    positions = cloud.positions
    positions = positions[(np.abs(positions) < 1e100).all(axis=1)]
    if len(positions) <= 2 * _LAGS:
        return False
    first, other = np.random.default_rng(0).integers(len(positions) - _LAGS, size=(2, _PAIRS))
    seconds = np.vstack([other, first + np.arange(1, _LAGS + 1)[:, None]])
    anywhere, *following = np.median(np.linalg.norm(positions[seconds] - positions[first], axis=2), axis=1)
    return bool(min(following) > anywhere / 2)


@dataclass(frozen=True)
class Sorter:
    """Sorts rows like those of `head` into the regions of `cuts`. A tile is closed at `most` rows."""

    head: Cloud
    grid: Grid
    cuts: Cut | Box
    most: int

    def tiles(
        self, pieces: Iterable[Cloud], file: BinaryIO, record: Callable[[Array], None]
    ) -> Iterator[Cloud]:
        """The tiles in turn. Before the first, `record` is told each row's tile."""
        buckets, sizes = Buckets(self.head, file), list[int]()
        open_tiles: dict[Box, int] = {}
        for piece in pieces:
            numbers = np.empty(len(piece), np.uint32)
            for region, rows in divide(self.cuts, voxels_of(piece, self.grid), np.arange(len(piece))):
                if not len(rows):
                    continue
                if region not in open_tiles or sizes[open_tiles[region]] >= self.most:
                    open_tiles[region] = len(sizes)
                    sizes.append(0)
                numbers[rows] = number = open_tiles[region]
                sizes[number] += len(rows)
                buckets.add(number, piece.take(rows))
            record(numbers)
        for number in range(len(sizes)):
            yield joined(self.head, list(buckets.read(number)))
