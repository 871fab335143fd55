"""Holds a decoded table against its original, for losses that its stream does not declare."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.container import Loss
from o3d_nir.bitstream.declared import Declared
from o3d_nir.bitstream.index import Index
from o3d_nir.cloud import Array, Cloud, bits
from o3d_nir.decoder.request import joined
from o3d_nir.formats.table import Table
from o3d_nir.metrics.fields import gaps, row_moves
from o3d_nir.metrics.partners import partners, row_hashes

_PIECE_ROWS, _SAMPLE_ROWS = 1 << 20, 4096
_NEAR_SHARE = 0.9
_PAIRED_ROWS = 1 << 18


def undeclared_losses(original: Table, decoded: Table, index: Index) -> list[str]:
    """A clause for each. Takes all of `decoded`."""
    header, before, after = index.header, original.head, decoded.head
    found = []
    if changed := [name for name, dtype in after.dtypes if (name, dtype) not in before.dtypes]:
        found.append(f"the original has no such field as its {changed[0]}")
    if Loss.FIELDS not in header.losses and (
        lost := [name for name in before.fields if name not in after.fields]
    ):
        found.append(f"it lacks {', '.join(lost)}")
    if before.scaling != after.scaling or formats.crs_data(before.source) != formats.crs_data(after.source):
        found.append("its scale, offset or CRS differs")
    declared = Declared(header, index.field_errors)
    resampled, exact = declared.is_resampled, declared.exact
    if original.rows != decoded.rows and not resampled:
        found.append(f"it has {decoded.rows:,} rows and not {original.rows:,}")
    if found:
        return found
    if declared.errors.scaled_rotations:
        original = original.map(declared.errors.reference)
    if declared.keeps_order:
        return list(dict.fromkeys(_in_order(original, decoded, declared)))
    decoded.keep()
    if resampled:
        known = np.unique(
            np.concatenate([np.unique(row_hashes(piece, exact)) for piece in original.pieces(_PIECE_ROWS)])
        )
        same = all(np.isin(row_hashes(piece, exact), known).all() for piece in decoded.pieces(_PIECE_ROWS))
        same = same and not (exact and _are_misplaced(original, decoded, exact, index))
    else:
        same = _sum_of_rows(original, exact) == _sum_of_rows(decoded, exact)
    if not same:
        found.append("its rows have other values")
    elif declared.bounds and (count := _unexplained_rows(original, decoded, declared)):
        found.append(f"{count:,} of the rows checked are beyond their field errors from every original row")
    return found + (_distortions(original, decoded, index) if declared.distorted else [])


def _are_misplaced(original: Table, decoded: Table, names: Sequence[str], index: Index) -> bool:
    """Whether many of a sample of the decoded rows have values that no original row near them has."""
    from scipy.spatial import KDTree

    from o3d_nir.encoder.check import furthest_move

    sample = _sample(decoded, _SAMPLE_ROWS)
    if not len(sample := sample.take(_placed(sample.positions))):
        return False
    reach = max(furthest_move(sample, tile.header, tile.sections) for tile in index.tiles)
    if not 0 < reach < 1e100:
        return False
    kinds, near = np.unique(row_hashes(sample, names)), np.zeros(len(sample), bool)

    def with_kind(cloud: Cloud) -> Array:
        """A fourth coordinate keeps rows with other values out of reach."""
        hashes = row_hashes(cloud, names)
        points = np.column_stack([cloud.positions, 2 * reach * np.searchsorted(kinds, hashes)])
        return np.asarray(points[np.isin(hashes, kinds)])

    for piece in original.pieces(_PIECE_ROWS):
        tree = KDTree(with_kind(piece.take(_placed(piece.positions))), balanced_tree=False)
        near |= np.isfinite(tree.query(with_kind(sample), distance_upper_bound=reach)[0])
    return bool(near.mean() < _NEAR_SHARE)


def _in_order(original: Table, decoded: Table, declared: Declared) -> Iterator[str]:
    exact, bound = declared.exact, declared.header.max_error
    for before, after in zip(original.pieces(_PIECE_ROWS), decoded.pieces(_PIECE_ROWS), strict=True):
        yield from (
            f"its {name} differs"
            for name in exact
            if not np.array_equal(bits(before[name]), bits(after[name]))
        )
        if bound and row_moves(before, after).max(initial=0) > bound:
            yield f"its points moved further than {bound:g}"
        for name, limit in declared.bounds.items():
            if gaps(before[name], after[name]).max(initial=0) > limit:
                yield f"its {name} moved further than {limit:g}"


def _unexplained_rows(original: Table, decoded: Table, declared: Declared) -> int:
    """How many decoded rows, or of a large table's sample, have no original within the bounds."""
    left = _sample(decoded, _PAIRED_ROWS)
    for piece in original.pieces(_PAIRED_ROWS):
        rows = partners(piece, left, declared)
        explained = rows >= 0
        for name, bound in declared.bounds.items():
            explained[explained] = gaps(piece[name][rows[explained]], left[name][explained]) <= bound
        left = left.take(~explained)
    return len(left)


def _sample(table: Table, rows: int) -> Cloud:
    rng, share = np.random.default_rng(0), rows / max(table.rows, 1)
    pieces = table.pieces(_PIECE_ROWS)
    return joined(table.head, [piece.take(rng.random(len(piece)) < share) for piece in pieces])


def _sum_of_rows(table: Table, names: list[str]) -> int:
    """The same for the same rows in any order."""
    return sum(int(row_hashes(piece, names).sum()) for piece in table.pieces(_PIECE_ROWS)) % 2**64


def _distortions(original: Table, decoded: Table, index: Index) -> list[str]:
    """A sample of the original, against the decoded rows nearest to it."""
    from scipy.spatial import KDTree

    from o3d_nir.encoder.check import unexplained_errors

    sample = _sample(original, _SAMPLE_ROWS)
    sample = sample.select(sample.fields.keys() - index.field_errors.bounds.keys())
    queries, near = sample.positions[_placed(sample.positions)], [decoded.head]
    for piece in decoded.pieces(_PIECE_ROWS):
        if len(rows := _placed(piece.positions)) and len(queries):
            tree = KDTree(piece.positions[rows], balanced_tree=False, compact_nodes=False)
            near.append(piece.take(rows[np.unique(tree.query(queries, min(2, len(rows)))[1])]))
    # Tiles may differ in their grids, so the one that explains the most speaks for all.
    kinds = {(tile.header.grid, tile.header.color_scale, *tile.sections): tile for tile in index.tiles}
    judged = (
        unexplained_errors(
            sample,
            joined(decoded.head, near),
            replace(tile.header, source=index.header.source),
            tile.sections,
        )
        for tile in kinds.values()
    )
    return [sentence[0].lower() + sentence[1:].rstrip(".") for sentence in min(judged, key=len, default=[])]


def _placed(positions: Array) -> Array:
    return np.flatnonzero((np.abs(positions) < 1e100).all(axis=1))
