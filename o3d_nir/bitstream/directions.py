"""Unit vectors, stored as whole points on the faces of a cube, of which two coordinates are free."""

from collections.abc import Sequence

import numpy as np

from o3d_nir.cloud import Array, Cloud


def on_cube(cloud: Cloud, names: Sequence[str], reach: int) -> Cloud:
    """With the largest component of each vector at `reach`, and the others rounded."""
    vectors = _vectors(cloud, names)
    with np.errstate(all="ignore"):
        sizes = np.abs(vectors).max(axis=0, initial=0)
        return _with_vectors(cloud, names, np.rint(vectors / sizes * reach) + 0.0, sizes)


def normalised(cloud: Cloud, names: Sequence[str]) -> Cloud:
    """The same on every machine, since each step is rounded as IEEE 754 says."""
    x, y, z = vectors = _vectors(cloud, names)
    with np.errstate(all="ignore"):
        lengths = np.sqrt(x * x + y * y + z * z)
        return _with_vectors(cloud, names, vectors / lengths, lengths)


def _vectors(cloud: Cloud, names: Sequence[str]) -> Array:
    with np.errstate(all="ignore"):
        return np.array([cloud[name] for name in names], np.float64)


def _with_vectors(cloud: Cloud, names: Sequence[str], vectors: Array, sizes: Array) -> Cloud:
    """A vector whose size is 0 or not finite has no direction, and keeps its bits."""
    points = np.isfinite(sizes) & (sizes > 0)
    return cloud.with_fields(
        {
            name: np.where(points, column.astype(cloud[name].dtype), cloud[name])
            for name, column in zip(names, vectors, strict=True)
        }
    )
