"""Row orders. A sorted order costs only its number, because the decoder can sort."""

from itertools import permutations

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array

STORED, LISTED = 0, 1
"""Rows are in the order of the chunks, or each chunk lists its rows' places."""

ORDERS = (
    "as stored",
    "listed",
    *(f"{kind} {''.join(axes)}" for kind in ("lexicographic", "Morton") for axes in permutations("xyz")),
)
SORTED = range(2, len(ORDERS))

_BITS = 21
_SPREAD = sum((np.arange(1 << 11) >> bit & 1) << 3 * bit for bit in range(11))


def read_order(reader: wire.Reader) -> int:
    order = reader.uint()
    wire.require_known(order < len(ORDERS), f"row order {order}")
    return order


def sort_keys(order: int, voxels: Array) -> Array:
    """(n,) int64 that a stable sort turns into the order. They use the low 21 bits of each coordinate.

    Lexicographic orders count from the least coordinate; Morton orders, which depend on it, from the origin.
    """
    kind, axes = ORDERS[order].split()
    keys = np.zeros(len(voxels), np.int64)
    for axis in axes:
        column = voxels[:, "xyz".index(axis)]
        if kind == "Morton":
            keys = keys << 1 | _SPREAD[column & 2047] | _SPREAD[column >> 11 & 1023] << 33  # type: ignore[index]
        else:
            keys = keys << _BITS | column - column.min() & (1 << _BITS) - 1
    return keys
