"""The colours to aim at on voxels that lossy geometry has moved."""

import numpy as np
from scipy.sparse import csr_array

from o3d_nir.cloud import Array
from o3d_nir.spatial.nearest import Nearest

_ROUNDS = 4
_FORWARD_WEIGHT = 0.25
"""The error from the originals' side is the worse one, and the metric counts only the worse."""


def symmetric_targets(rgb: Array, forward: Nearest, backward: Nearest) -> Array:
    """(decoded, 3) uint8 that fit the originals' `rgb` in both of the metric's directions.

    `forward` leads from decoded voxels to originals and `backward` the other way. Each direction averages
    equally near neighbours, so this is a sparse least-squares problem; a few Jacobi rounds solve it.
    """
    originals = rgb.astype(np.float32)
    seen = _averaging(forward, len(rgb)) @ originals
    shown = _averaging(backward, len(seen))
    weight = _FORWARD_WEIGHT * len(rgb) / len(seen)
    pull = (weight + shown.sum(axis=0))[:, None]
    targets = seen.copy()
    for _ in range(_ROUNDS):
        targets += (weight * (seen - targets) + shown.T @ (originals - shown @ targets)) / pull
    return np.rint(targets.clip(0, 255)).astype(np.uint8)


def _averaging(found: Nearest, targets: int) -> csr_array:
    shares = 1 / np.bincount(found.pairs[0]).astype(np.float32)
    return csr_array((shares[found.pairs[0]], found.pairs), (len(shares), targets))
