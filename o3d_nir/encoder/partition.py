"""Groups a cloud's rows by voxel, and cuts the voxels into chunks."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from o3d_nir.bitstream.boxes import MAX_EXTENT, Box
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Part, Pitch

_ONE_CHUNK = 150_000
_PAIR_OF_CHUNKS = 1_250_000
_LEAST_STRAYS = 32


@dataclass(frozen=True)
class Groups:
    """Distinct sorted `voxels`. The rows in voxel i are `rows[starts[i] : starts[i + 1]]`, in their order."""

    voxels: Array
    rows: Array
    starts: Array

    @classmethod
    def of(cls, voxels: Array, included: Array) -> Self:
        """From every row's voxel, and a mask of the rows to take."""
        rows = np.flatnonzero(included)
        voxels = voxels if len(rows) == len(voxels) else voxels[rows]
        box = Box.around(voxels) if len(rows) else Box((0, 0, 0), (0, 0, 0))
        if math.prod(box.extent.tolist()) < 2**63:
            order = np.argsort(np.ravel_multi_index((voxels - box.low).T, box.extent), kind="stable")
        else:
            order = np.lexsort(voxels.T[::-1])
        voxels = voxels.take(order, axis=0)
        x, y, z = (voxels[1:] != voxels[:-1]).T
        starts = np.flatnonzero(np.append(True, x | y | z)[: len(rows)])
        return cls(voxels.take(starts, axis=0), rows[order], np.append(starts, len(rows)))

    @property
    def first_rows(self) -> Array:
        return self.rows[self.starts[:-1]]

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    def rows_in(self, chosen: Array) -> Array:
        """All the rows of the voxels with these ascending indices, voxel by voxel."""
        mask = np.zeros(len(self.voxels), bool)
        mask[chosen] = True
        return self.rows[mask.repeat(self.sizes)]

    def central(self, moves: Array) -> Array:
        """Each voxel's row that moves least, and the first of equals. `moves` follows `rows`."""
        by_move = np.lexsort((moves, np.arange(len(self.voxels)).repeat(self.sizes)))
        return np.asarray(self.rows[by_move[self.starts[:-1]]])

    def means(self, values: Array) -> Array:
        """Each voxel's mean of the rows' (n, k) `values`, in their type."""
        if len(self.rows) == len(self.voxels):
            return values.take(self.rows, axis=0)
        sums = np.add.reduceat(values[self.rows], self.starts[:-1], dtype=np.float64)
        means = sums / self.sizes[:, None]
        return (means if values.dtype.kind == "f" else np.rint(means)).astype(values.dtype)


def plan_chunks(voxels: Array, pitch: Pitch, paired: bool = True) -> tuple[list[Array], list[Part]]:
    """Each chunk, as indices into `voxels` and as a part. Their number depends on the cloud alone.

    Cuts fall between cells of `pitch` voxels. A few strays, too far away to share a box, are in no chunk.
    A large cloud gets an even number of chunks if they are to be `paired`.
    """
    chunks = []
    pending = [np.arange(len(voxels))] if len(voxels) else []
    while pending:
        chosen = pending.pop()
        box = Box.around(voxels[chosen])
        axis = int(box.extent.argmax())
        if box.extent[axis] <= MAX_EXTENT:
            count = 1 if len(chosen) <= _ONE_CHUNK else 2 * math.ceil(len(chosen) / _PAIR_OF_CHUNKS)
            count = count if paired else math.ceil(2 * len(chosen) / _PAIR_OF_CHUNKS)
            chunks += _divide(voxels, chosen, count, pitch)
        else:
            halves = _cut(voxels, chosen, axis, (box.low[axis] + box.high[axis]) // 2, pitch)
            pending += [half for half in halves if len(half) >= _LEAST_STRAYS]
    taken = [voxels.take(chunk, axis=0) for chunk in chunks]
    return chunks, [Part(Box.around(some), some) for some in taken]


def _divide(voxels: Array, chosen: Array, count: int, pitch: Pitch) -> list[Array]:
    """About `count` equal chunks, each cut across the longest axis that divides them evenly."""
    if count == 1 or not len(chosen):
        return [chosen] if len(chosen) else []
    rank = len(chosen) * (count // 2) // count
    cuts = []
    for axis in np.argsort(-Box.around(voxels[chosen]).extent, kind="stable").tolist():
        cuts.append(_cut(voxels, chosen, axis, int(np.partition(voxels[chosen, axis], rank)[rank]), pitch))
        if abs(len(cuts[-1][0]) - rank) < rank / 4:
            break
    low, high = min(cuts, key=lambda cut: abs(len(cut[0]) - rank))
    return _divide(voxels, low, count // 2, pitch) + _divide(voxels, high, count - count // 2, pitch)


def cell_edge(near: int, side: Fraction) -> int:
    """The first voxel of the cell that starts nearest to the voxel `near`."""
    return math.ceil(round(near / side) * side - Fraction(1, 2))


def _cut(voxels: Array, chosen: Array, axis: int, near: int, pitch: Pitch) -> tuple[Array, Array]:
    below = voxels[chosen, axis] < cell_edge(near, pitch[axis])
    return chosen[below], chosen[~below]
