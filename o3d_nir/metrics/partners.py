"""What a stream promises of each row, and the pairing of rows by that where their order is lost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from o3d_nir.bitstream.container import Header, Loss
from o3d_nir.bitstream.field_errors import FieldErrors
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud, bits

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FAR = 1e100


@dataclass(frozen=True)
class Declared:
    """A stream's losses, field by field."""

    header: Header
    errors: FieldErrors

    @property
    def keeps_order(self) -> bool:
        return Loss.ROW_ORDER not in self.header.losses

    @property
    def is_resampled(self) -> bool:
        return Loss.GEOMETRY in self.header.losses and not self.header.max_error

    @property
    def distorted(self) -> tuple[str, ...]:
        """The fields that a model or a grid has changed. Rows that merge get their mean colour."""
        losses = self.header.losses
        return AXES * (Loss.GEOMETRY in losses) + CHANNELS * (Loss.COLOR in losses or self.is_resampled)

    @property
    def bounds(self) -> dict[str, float]:
        """Those that hold between a decoded row and one original row."""
        return {name: bound for name, bound in self.errors.bounds.items() if name not in self.distorted}

    @property
    def exact(self) -> list[str]:
        return [name for name in self.header.dtypes if name not in (*self.distorted, *self.errors.bounds)]

    def fits(self, cloud: Cloud) -> bool:
        """Whether it has all the stream's fields."""
        return cloud.fields.keys() >= self.header.dtypes.keys()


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
