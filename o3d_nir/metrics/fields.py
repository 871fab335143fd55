"""What differs between two clouds beside positions and colours: any field, the rows' order and the CRS."""

from dataclasses import dataclass

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.declared import Declared
from o3d_nir.cloud import AXES, Array, Cloud
from o3d_nir.metrics import Comparison, compare
from o3d_nir.metrics.partners import partners


@dataclass(frozen=True)
class FieldError:
    """How many rows have another value, and the largest difference. That is infinite if only one is NaN.

    `bound` is the largest that the stream declares.
    """

    rows: int
    worst: float
    bound: float | None = None


@dataclass(frozen=True)
class FullComparison(Comparison):
    """`fields` has those that differ.

    Rows are paired in turn if they have the `same_order`, else by place.
    """

    fields: dict[str, FieldError]
    missing_fields: tuple[str, ...]
    added_fields: tuple[str, ...]
    same_order: bool
    same_crs: bool
    exact: bool


def compare_all(
    a: Cloud, b: Cloud, peak: float | None = None, *, d2: bool = True, declared: Declared | None = None
) -> FullComparison:
    """As `compare`, with everything else that a table and its file hold. `declared` is of `b`'s stream."""
    bounds = declared.bounds if declared else {}
    a = declared.errors.reference(a) if declared else a
    quality = compare(a, b, peak, d2=d2)
    names = [name for name in a.fields if name in b.fields and name not in AXES]
    moves = row_moves(a, b) if len(a) == len(b) else np.array([np.inf])
    # Rows that moved on their own are still each nearer to their partner than the whole cloud's worst.
    same_order = bool(
        moves.max(initial=0) <= 16 * quality.max_error
        and np.median(np.append(moves, 0)) <= 2 * quality.max_error
    )
    first, second = (slice(None), slice(None)) if same_order else _pairs(a, b, names)
    if declared and bounds and declared.fits(a):
        first, second = _explained(a, b, declared, first, second)
    errors = {name: _error(a[name][first], b[name][second], bounds.get(name)) for name in names}
    fields = {name: error for name, error in errors.items() if error.rows}
    missing, added = (
        tuple(name for name in one.fields if name not in other.fields) for one, other in ((a, b), (b, a))
    )
    same_crs = formats.crs_data(a.source) == formats.crs_data(b.source)
    exact = same_order and same_crs and not (moves.any() or fields or missing or added)
    return FullComparison(
        **vars(quality),
        fields=fields,
        missing_fields=missing,
        added_fields=added,
        same_order=same_order,
        same_crs=same_crs,
        exact=exact,
    )


def row_moves(a: Cloud, b: Cloud) -> Array:
    """How far each row is from the other cloud's row of that number.

    Equal NaNs and infinities are 0 apart.
    """
    first, second = a.positions, b.positions
    with np.errstate(all="ignore"):
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        return np.nan_to_num(
            np.linalg.norm(np.where(same, 0, first - second), axis=1), nan=np.inf, posinf=np.inf
        )


def _explained(
    a: Cloud, b: Cloud, declared: Declared, first: Array | slice, second: Array | slice
) -> tuple[Array | slice, Array | slice]:
    """These pairs, mended where the order is lost: after a move, the nearest row may not be a row's own."""
    if declared.keeps_order:
        return first, second
    own = partners(a, b.take(second), declared)
    return np.where(own < 0, np.arange(len(a))[first], own), second


def _pairs(a: Cloud, b: Cloud, names: list[str]) -> tuple[Array, Array]:
    """Equal points by their fields, which tells repeated ones apart.

    Otherwise each of `b` with its nearest.
    """
    places = a.positions, b.positions
    if len(a) == len(b):
        first, second = (
            np.lexsort([*(cloud[name] for name in names), *positions.T])
            for cloud, positions in zip((a, b), places, strict=True)
        )
        if np.array_equal(places[0][first], places[1][second], equal_nan=True):
            return first, second
    from scipy.spatial import KDTree

    first, second = (np.flatnonzero((np.abs(positions) < 1e100).all(axis=1)) for positions in places)
    if not len(first):
        return first, first
    tree = KDTree(places[0][first], balanced_tree=False, compact_nodes=False)
    return first[tree.query(places[1][second], workers=-1)[1]], second


def gaps(a: Array, b: Array) -> Array:
    """How far apart each two values are: 0 for two NaNs, and infinite if only one is NaN."""
    with np.errstate(all="ignore"):
        differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
        found = np.zeros(len(a))
        found[differ] = np.abs(a[differ].astype(np.longdouble) - b[differ])
    return np.where(np.isnan(found), np.inf, found)


def _error(a: Array, b: Array, bound: float | None) -> FieldError:
    found = gaps(a, b)
    return FieldError(int(np.count_nonzero(found)), float(found.max(initial=0)), bound)
