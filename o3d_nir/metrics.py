"""Distortion between two clouds, as MPEG's pc_error defines it."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from o3d_nir.cloud import Array, Cloud
from o3d_nir.errors import InputError, UsageError
from o3d_nir.formats.columns import find_normals
from o3d_nir.proximity import TIE, Cells

_NORMAL_NEIGHBORS = 12
# Few points have many equally near neighbours, so the search widens only for those that need it.
_SEARCH_WIDTHS = (4, 12, 30)
_BLOCK = 1 << 16
# Full-range BT.709, rounded as in pc_error. Rows: Y, Cb, Cr.
_YCBCR = np.array([[0.2126, 0.7152, 0.0722], [-0.1146, -0.3854, 0.5], [0.5, -0.4542, -0.0458]])


@dataclass(frozen=True)
class Comparison:
    """Each figure is the worse of the two directions. A PSNR is in dB, and infinite where nothing differs."""

    d1_psnr: float
    d2_psnr: float | None  # None if it was not asked for
    normals_estimated: bool  # D2 rests on estimated normals, because the original has none
    y_psnr: float | None  # None unless both clouds have colour
    cb_psnr: float | None
    cr_psnr: float | None
    peak: float
    mean_error: float  # distance to the other cloud's nearest point, in the file's units
    max_error: float
    rows: tuple[int, int]


@dataclass(frozen=True)
class PointErrors:
    """For each row, as `compare` pairs it with the other cloud."""

    distances: Array  # (n,), in the file's units
    colors: Array | None  # (n,), the root mean square over R, G and B, in 8-bit levels


@dataclass
class _Points:
    """A cloud's distinct, finite points: (n, 3) float64 positions, uint8 colours and float64 normals."""

    positions: Array
    colors: Array | None
    normals: Array | None
    _tree: KDTree | None = None

    @property
    def tree(self) -> KDTree:
        # Under Python 3.11, cached_property would let only one thread build a tree at a time.
        if self._tree is None:
            self._tree = KDTree(self.positions, leafsize=24, balanced_tree=False, compact_nodes=False)
        return self._tree


@dataclass(frozen=True)
class _Match:
    """For each of n points, its nearest among the m of another cloud."""

    distances: Array  # (n,)
    ties: csr_array  # (n, m), 1 for each of the equally near


def compare(a: Cloud, b: Cloud, peak: float | None = None, *, d2: bool = True) -> Comparison:
    """How far `b` is from the original `a`, in geometry and colour, whatever the order of their rows.

    Rows without a finite position are left out, and duplicates are merged. `peak` defaults to
    `default_peak(a)`. With `d2=False` no normals are needed, which is several times faster.
    """
    if peak is None:
        peak = default_peak(a)
    elif not 0 < peak < math.inf:
        raise UsageError(f"the peak must be a positive number, not {peak}")
    color = a.has_color and b.has_color
    normals = _stored_normals(a) if d2 else None
    errors = np.zeros(7) if a == b else _errors(_points(a, color, normals), _points(b, color, None), d2)
    mean_error, max_error, point_mse, plane_mse, *color_mse = errors.tolist()
    y, cb, cr = (_psnr(255, mse) if color else None for mse in color_mse)
    return Comparison(
        d1_psnr=_psnr(peak, point_mse / 3),
        d2_psnr=_psnr(peak, plane_mse / 3) if d2 else None,
        normals_estimated=d2 and normals is None,
        y_psnr=y,
        cb_psnr=cb,
        cr_psnr=cr,
        peak=float(peak),
        mean_error=mean_error,
        max_error=max_error,
        rows=(len(a), len(b)),
    )


def point_errors(a: Cloud, b: Cloud) -> tuple[PointErrors, PointErrors]:
    """How far each row of `a` is from `b`, and each row of `b` from `a`. Positions must be finite."""
    color = a.has_color and b.has_color
    first, second = _points(a, color, None), _points(b, color, None)
    return _row_errors(a, first, second), _row_errors(b, second, first)


def default_peak(cloud: Cloud) -> float:
    """2^bits - 1 for a voxelised cloud (whole coordinates from 0 up), else its box's longest side."""
    positions = cloud.positions
    axes = (
        [axis[_finite(positions)] for axis in positions.T]
        if not np.isfinite(positions).all()
        else positions.T
    )
    if not len(axes[0]):
        return 1.0
    low, high = np.array([(axis.min(), axis.max()) for axis in axes]).T
    if (
        not cloud.scaling
        and low.min() >= 0
        and high.max() < 2**32
        and all(np.all(axis == np.rint(axis)) for axis in axes)
    ):
        return float(2 ** max(int(high.max()).bit_length(), 1) - 1)
    return float((high - low).max()) or 1.0


def _psnr(peak: float, mse: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(mse) if mse else math.inf


def _finite(positions: Array) -> Array:
    """Rows whose squared distances float64 can hold: beyond that lie only markers for "no value"."""
    usable = np.abs(positions) < 1e150
    return usable[:, 0] & usable[:, 1] & usable[:, 2]


def _stored_normals(cloud: Cloud) -> Array | None:
    if not (names := find_normals(cloud)):
        return None
    normals = np.nan_to_num(cloud.stack(names).astype(np.float64), posinf=0, neginf=0)
    # Gaussian splats, for one, carry normals that are all zero. D2 would be perfect with those.
    return normals if normals.any() else None


def _points(cloud: Cloud, color: bool, normals: Array | None) -> _Points:
    positions, colors = cloud.positions, cloud.colors if color else None
    keep = _finite(positions)
    repeated, first, group = _duplicates(positions, keep)
    keep[repeated] = False
    keep[repeated[first]] = True
    if colors is not None and len(repeated):
        sums = np.stack([np.bincount(group, channel) for channel in colors[repeated].T], axis=1)
        colors[repeated[first]] = sums // np.bincount(group)[:, None]
    rows = slice(None) if keep.all() else keep
    return _Points(
        positions[rows], None if colors is None else colors[rows], None if normals is None else normals[rows]
    )


def _duplicates(positions: Array, among: Array) -> tuple[Array, Array, Array]:
    """Rows that may share a position; among those, the first of each position, and each one's group."""
    # Sorting whole rows is slow, so a hash first rules out the rows that are surely alone.
    key = np.zeros(len(positions), np.uint64)
    for axis in positions.T:
        key ^= (axis + 0.0).view(np.uint64)  # the sum turns -0.0 into 0.0
        key ^= key >> 32
        key *= 0x9E3779B97F4A7C15
    ordered = np.sort(key)
    rows = np.flatnonzero(np.isin(key, ordered[1:][ordered[1:] == ordered[:-1]]) & among)
    _, first, group = np.unique(positions[rows], axis=0, return_index=True, return_inverse=True)
    return rows, first, group.ravel()


def _errors(a: _Points, b: _Points, d2: bool) -> Array:
    """Mean and largest distance, then the mean squared errors D1, D2, Y, Cb and Cr."""
    if not len(a.positions) or not len(b.positions):
        if len(a.positions) or len(b.positions):
            raise InputError("only one of the two clouds has points, so there is no distance between them")
        return np.zeros(7)
    if np.array_equal(a.positions, b.positions):
        count = len(a.positions)
        same = _Match(np.zeros(count), _ties(np.arange(count), np.arange(count), (count, count)))
        return _one_way(a, b, same, None)
    ties = d2 or a.colors is not None
    reach = _small_move(a.positions, b.positions)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda points: points.tree, () if reach else (a, b)))
        forth, back = pool.map(lambda source, target: _match(source, target, ties, reach), (a, b), (b, a))
    normals_a = normals_b = None
    if d2:
        normals_a = _estimate_normals(a) if a.normals is None else a.normals
        normals_b = _hand_over(normals_a, forth, back, oriented=a.normals is not None)
    with ThreadPoolExecutor(2) as pool:
        return np.maximum(*pool.map(_one_way, (a, b), (b, a), (forth, back), (normals_b, normals_a)))


def _small_move(before: Array, after: Array) -> float | None:
    """The longest move, if `after` is `before` with each row moved a little. No nearest point is further."""
    if before.shape != after.shape:
        return None
    longest = math.sqrt(np.einsum("ij,ij->i", before - after, before - after).max())
    return longest if longest < np.ptp(before[:: len(before) // 500 + 1], axis=0).max() / 1000 else None


def _one_way(source: _Points, target: _Points, match: _Match, normals: Array | None) -> Array:
    """The figures of `_errors` from `source` to `target`, whose `normals` are given if D2 is wanted."""
    distances, counts = match.distances, np.diff(match.ties.indptr)
    plane_mse, color_mse = 0.0, np.zeros(3)
    if normals is not None:
        rows, columns = match.ties.tocoo().coords
        along = np.einsum("ij,ij->i", source.positions[rows] - target.positions[columns], normals[columns])
        plane_mse = np.sum(along**2 / counts[rows]) / len(distances)
    if (difference := _color_difference(source, target, match)) is not None:
        color_mse = np.diag(_YCBCR @ (difference.T @ difference) @ _YCBCR.T) / len(distances)
    return np.array([distances.mean(), distances.max(), np.mean(distances**2), plane_mse, *color_mse])


def _color_difference(source: _Points, target: _Points, match: _Match) -> Array | None:
    """(n, 3): the mean RGB of each point's nearest, less its own."""
    if source.colors is None or target.colors is None:
        return None
    return np.floor(match.ties @ target.colors / np.diff(match.ties.indptr)[:, None] + 0.5) - source.colors


def _row_errors(cloud: Cloud, source: _Points, target: _Points) -> PointErrors:
    match = _match(source, target, source.colors is not None)
    merged = len(source.positions) < len(cloud)
    rows = source.tree.query(cloud.positions, workers=-1)[1] if merged else slice(None)
    difference = _color_difference(source, target, match)
    colors = None if difference is None else np.sqrt(np.mean(difference**2, axis=1))[rows]
    return PointErrors(match.distances[rows], colors)


def _blocks(order: Array) -> Iterator[Array]:
    """Neighbours are searched much faster one after another, as in a tree's order."""
    return (order[start : start + _BLOCK] for start in range(0, len(order), _BLOCK))


def _match(source: _Points, target: _Points, ties: bool, reach: float | None = None) -> _Match:
    """A `reach` that is given holds for all rows, so that mostly no tree is needed."""
    distances = np.empty(len(source.positions))
    pairs = []
    widths = _SEARCH_WIDTHS if ties else (1,)
    sample = source.positions[:: len(distances) // 500 + 1]
    # Cells far smaller than the points' spacing would be mostly empty, so those for a small move are wider.
    wide = 3 * reach if reach else np.quantile(target.tree.query(sample)[0], 0.98)
    cells = Cells.of(target.positions, wide)
    for block in _blocks(np.arange(len(distances)) if reach else source.tree.indices):
        distances[block], (row, column) = cells.nearest(source.positions[block])
        pairs.append(np.stack([block[row], column], dtype=np.int32))
        rows = block[np.isnan(distances[block])]
        for width in widths if len(rows) else ():
            found, columns = target.tree.query(source.positions[rows], range(1, width + 1), workers=-1)
            distances[rows] = found[:, 0]
            tied = found <= found[:, :1] * TIE
            unfinished = tied[:, -1] & (width < widths[-1])
            tied[unfinished] = False
            row, rank = np.nonzero(tied)
            pairs.append(np.stack([rows[row], columns[row, rank]], dtype=np.int32))
            rows = rows[unfinished]
    rows, columns = np.concatenate(pairs, axis=1)
    return _Match(distances, _ties(rows, columns, (len(distances), len(target.positions))))


def _ties(rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _estimate_normals(points: _Points) -> Array:
    """(n, 3) unit normals of the planes that best fit each point's neighbours, with arbitrary signs."""
    normals = np.empty_like(points.positions)
    ranks = range(1, min(_NORMAL_NEIGHBORS, len(normals)) + 1)
    for rows in _blocks(points.tree.indices):
        near = points.positions[points.tree.query(points.positions[rows], ranks, workers=-1)[1]]
        near -= near.mean(axis=1, keepdims=True)
        normals[rows] = np.linalg.eigh(near.transpose(0, 2, 1) @ near)[1][:, :, 0]
    return normals


def _hand_over(normals: Array, forth: _Match, back: _Match, oriented: bool) -> Array:
    """Normals for the second cloud: the mean of the originals that are nearest to each point.

    A point that is no original's nearest takes the mean of its own nearest originals.
    """
    receivers, givers = forth.ties.T.tocoo().coords
    rows, columns = back.ties.tocoo().coords
    count = len(back.distances)
    lonely = np.bincount(receivers, minlength=count)[rows] == 0
    receivers, givers = np.r_[receivers, rows[lonely]], np.r_[givers, columns[lonely]]
    given = normals[givers]
    if not oriented:
        # Opposite signs would cancel in the mean, and flatter D2.
        reference = normals[back.ties.indices[back.ties.indptr[:-1]]]
        given[np.einsum("ij,ij->i", given, reference[receivers]) < 0] *= -1
    sums = np.stack([np.bincount(receivers, axis, count) for axis in given.T], axis=1)
    return sums / np.bincount(receivers, minlength=count)[:, None]
