"""For each row, four earlier rows that are likely to resemble it.

The result is (rows, 8) int32: the four rows, best first, and a network input for how far off each one is.
The first row has none, and names itself.
"""

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.entropy.mixing import logarithm, scramble
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.mlp import UNIT

COUNT = 4
_FINE_BITS = 4
_FAR = 1 << 12
_VISITS = 32


def by_stride(rows: int, stride: int) -> Array:
    """In a raster `stride` wide, the rows above, above right, above left and two above. Else rows before."""
    found = np.zeros((rows, 2 * COUNT), np.int32)
    _step_back(np.array([stride, stride - 1, stride + 1, 2 * stride] if stride > 1 else [2, 3, 4, 5]), found)
    return found


def by_ring(bearings: Array, starts: Array) -> Array:
    """The row nearest in bearing in the ring before, those after and before it, and its own nearest."""
    found = by_stride(len(bearings), 0)
    _look_up(bearings, starts, found)
    return found


def by_distance(axes: list[Array], level: int) -> Array:
    """The nearest in these two or three coordinates, among recent rows of the cells of side 2**level."""
    points = np.zeros((len(axes[0]), 3), np.int64)
    for k, axis in enumerate(axes):
        points[:, k] = fine_cells(axis, level - _FINE_BITS)
    found = by_stride(len(points), 0)
    heads, links = np.full(2 << len(points).bit_length(), -1, np.int32), np.empty(len(points), np.int32)
    _search(points, 1 << len(axes), heads, links, np.empty(COUNT, np.int64), found)
    return found


def by_match(guide: Array) -> Array:
    """The latest rows at which `guide` had the same value, which suits a field that is a function of it."""
    found = by_stride(len(guide), 0)
    _match(guide, np.full(2 << len(guide).bit_length(), -1, np.int32), found)
    return found


def fine_cells(values: Array, level: int) -> Array:
    """floor(values / 2**level) as int64, clamped to 2**60 in size. NaN is the lowest."""
    with np.errstate(all="ignore"):
        scaled = np.floor(np.ldexp(values.astype(np.float64), -level))
        return np.fmin(np.fmax(scaled, -(2.0**60)), 2.0**60).astype(np.int64)


@kernel
def _step_back(steps: Array, found: Array) -> None:
    for i in range(1, len(found)):
        for k in range(COUNT):
            found[i, k] = i - steps[k] if i >= steps[k] else i - 1


@kernel
def _look_up(bearings: Array, starts: Array, found: Array) -> None:
    for ring in range(1, len(starts) - 1):
        first, last = starts[ring - 1], starts[ring] - 1
        above = first
        for i in range(starts[ring], starts[ring + 1]):
            while above < last and bearings[above] + bearings[above + 1] < 2 * bearings[i]:
                above += 1
            found[i, 0], found[i, 1], found[i, 2] = above, min(above + 1, last), max(above - 1, first)
            found[i, 3] = found[above, 0]
            for k in range(COUNT):
                offset = bearings[found[i, k]] - bearings[i]
                size = logarithm(abs(offset) + 1) >> 2
                found[i, COUNT + k] = -size if offset < 0 else size


@kernel
def _match(guide: Array, latest: Array, found: Array) -> None:
    for i in range(len(guide)):
        bucket = np.uint64(scramble(0, guide[i]) & len(latest) - 1)
        row, latest[bucket] = latest[bucket], i
        if row >= 0 and guide[row] == guide[i]:
            found[i, 0], found[i, COUNT] = row, UNIT
            for k in range(1, COUNT):
                found[i, k], found[i, COUNT + k] = found[row, k - 1], found[row, COUNT + k - 1]


@inline
def _bucket(x: int, y: int, z: int, mask: int) -> int:
    return scramble(scramble(x, y), z >> 2) * 4 + (z & 3) & mask


@kernel
def _search(points: Array, cells: int, heads: Array, links: Array, best: Array, found: Array) -> None:
    half, mask = 1 << _FINE_BITS - 1, len(heads) - 1
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for k in range(COUNT):
            best[k] = _FAR
        low_z = z - half >> _FINE_BITS if cells == 8 else 0
        for cell in range(cells):
            cell_x, cell_y = (x - half >> _FINE_BITS) + (cell & 1), (y - half >> _FINE_BITS) + (cell >> 1 & 1)
            row = heads[np.uint64(_bucket(cell_x, cell_y, low_z + (cell >> 2), mask))]
            for _ in range(_VISITS // cells):
                if row < 0:
                    break
                at = np.uint64(row)
                dx, dy, dz = abs(points[at, 0] - x), abs(points[at, 1] - y), abs(points[at, 2] - z)
                distance = dx * dx + dy * dy + dz * dz if dx | dy | dz < 64 else _FAR
                k = COUNT
                while k and distance < best[k - 1]:
                    k -= 1
                    if k < COUNT - 1:
                        best[k + 1], found[i, k + 1] = best[k], found[i, k]
                    best[k], found[i, k] = distance, row
                row = links[at]
        for k in range(COUNT):
            found[i, COUNT + k] = (logarithm(best[k] + 1) >> 1) - 768
        own = np.uint64(_bucket(x >> _FINE_BITS, y >> _FINE_BITS, z >> _FINE_BITS, mask))
        links[i], heads[own] = heads[own], i
