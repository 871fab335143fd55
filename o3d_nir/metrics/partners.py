"""Pairs rows whose order is lost, and whose values have moved within bounds."""

from collections.abc import Sequence

import numpy as np

from o3d_nir.bitstream.declared import Declared
from o3d_nir.cloud import Array, Cloud, bits

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FAR = 1e100


def partners(original: Cloud, decoded: Cloud, declared: Declared) -> Array:
    """For each decoded row, an original that explains it, or -1 if none comes close to that.

    Such a row has the exact fields' bits, and the others and its position within any bounds that they have.
    The caller judges the pairs: this search is only as fine as float64.
    """
    from scipy.spatial import KDTree

    if not len(original) or not len(decoded):
        return np.full(len(decoded), -1)

    bounds, exact, reach = declared.bounds, declared.exact, declared.header.max_error

    def keys(cloud: Cloud) -> Array:
        """(n, k), in units of the bounds."""
        with np.errstate(all="ignore"):
            columns = [cloud[name].astype(np.float64) / bound for name, bound in bounds.items()]
            columns += list(cloud.positions.T / reach) if reach else []
        hashes = (row_hashes(cloud, exact) >> 16) * 4.0
        return np.nan_to_num(np.stack([*columns, hashes], axis=1).clip(-_FAR, _FAR), nan=2 * _FAR)

    # A tree cannot part equal rows, and would search a heap of them one by one.
    (known, rows), (sought, spread) = (
        np.unique(keys(original), axis=0, return_index=True),
        np.unique(keys(decoded), axis=0, return_inverse=True),
    )
    found = KDTree(known).query(sought, p=np.inf, distance_upper_bound=1.01, workers=-1)[1]
    return np.asarray(np.append(rows, -1)[found][spread])


def row_hashes(cloud: Cloud, names: Sequence[str]) -> Array:
    """(n,) uint64 of the bits of these fields."""
    hashes = np.zeros(len(cloud), np.uint64)
    for name in names:
        hashes = (hashes ^ bits(cloud[name])) * _MIXER + _MIXER
        hashes ^= hashes >> 29
    return hashes
