"""Divides space into regions with about equal shares of a cloud, and sorts its rows into them on disk."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

from o3d_nir.bitstream.boxes import Box
from o3d_nir.bitstream.grid import MAX_VOXEL, Grid, voxels_of
from o3d_nir.cloud import Array, Cloud
from o3d_nir.codecs.base import Pitch
from o3d_nir.decoder.request import joined
from o3d_nir.encoder.partition import cell_edge

_EVERYWHERE = Box((-MAX_VOXEL,) * 3, (MAX_VOXEL,) * 3)


class Cut(NamedTuple):
    """Voxels from `edge` on along `axis` lie `above`. A side that is not cut again is a region."""

    axis: int
    edge: int
    below: Cut | Box
    above: Cut | Box


def plan_cuts(sample: Array, count: int, pitch: Pitch, region: Box = _EVERYWHERE) -> Cut | Box:
    """Up to `count` regions for a sample of (n, 3) voxels. No cut splits a cell of `pitch`."""
    if count < 2 or len(sample) < 2:
        return region
    rank = len(sample) * (count // 2) // count
    ordered = np.sort(sample, axis=0)
    # Strays must not decide which axis is longest.
    spans = ordered[len(sample) * 19 // 20] - ordered[len(sample) // 20]
    tried: list[tuple[int, ...]] = []
    for axis in np.argsort(-spans, kind="stable").tolist():
        edge = cell_edge(int(ordered[rank, axis]), pitch[axis])
        lower = int(np.searchsorted(ordered[:, axis], edge))
        if 0 < lower < len(sample):
            tried.append((max(abs(lower - rank), rank // 4), len(tried), axis, edge, lower))
    if not tried:
        return region
    *_, axis, edge, lower = min(tried)
    share = min(max(round(count * lower / len(sample)), 1), count - 1)
    below = sample[:, axis] < edge
    return Cut(
        axis,
        edge,
        plan_cuts(sample[below], share, pitch, Box(region.low, _with(region.high, axis, edge - 1))),
        plan_cuts(sample[~below], count - share, pitch, Box(_with(region.low, axis, edge), region.high)),
    )


def divide(cut: Cut | Box, voxels: Array, rows: Array, margin: int = 0) -> Iterator[tuple[Box, Array]]:
    """Every region in turn, with those of the ascending `rows` whose voxels lie within `margin` of it."""
    if isinstance(cut, Box):
        yield cut, rows
        return
    along = voxels[rows, cut.axis]
    yield from divide(cut.below, voxels, rows[along < cut.edge + margin], margin)
    yield from divide(cut.above, voxels, rows[along >= cut.edge - margin], margin)


def _with(corner: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*corner[:axis], value, *corner[axis + 1 :])


@dataclass
class Buckets:
    """Rows like those of `head`, kept by region in one scratch file, as blocks of (offset, rows)."""

    head: Cloud
    file: BinaryIO
    blocks: dict[Hashable, list[tuple[int, int]]] = field(default_factory=dict)

    def add(self, region: Hashable, cloud: Cloud) -> None:
        blocks = self.blocks.setdefault(region, [])
        if len(cloud):
            blocks.append((self.file.tell(), len(cloud)))
            self.file.writelines(column.data for column in cloud.fields.values())

    def read(self, region: Hashable) -> Iterator[Cloud]:
        """The region's blocks, once all have been added."""
        for offset, rows in self.blocks[region]:
            self.file.seek(offset)
            yield self.head.with_fields(
                {
                    name: np.frombuffer(self.file.read(rows * kind.itemsize), kind)
                    for name, kind in self.head.dtypes
                }
            )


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
