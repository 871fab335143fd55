"""RGB to and from the two integer colour spaces that colour is coded in."""

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import kernel

LEVEL = 64
"""Lossy colour is BT.709 YCbCr about mid grey, in 1 / LEVEL of an 8-bit level."""

_TO_YCBCR = np.array([[13933, 46871, 4732], [-7509, -25259, 32768], [32768, -29763, -3005]], np.int64)
_TO_RGB = np.array([[65536, 0, 103206], [65536, -12276, -30679], [65536, 121609, 0]], np.int64)


@kernel
def from_rgb(rgb: Array, exact: bool, values: Array) -> None:
    """Fill (n, 3) int16 `values`: the reversible YCoCg-R if `exact`, and YCbCr otherwise."""
    for i in range(len(rgb)):
        r, g, b = np.int64(rgb[i, 0]) - 128, np.int64(rgb[i, 1]) - 128, np.int64(rgb[i, 2]) - 128
        if exact:
            green = g - (b + (r - b >> 1))
            values[i, 0], values[i, 1], values[i, 2] = g - green + (green >> 1), r - b, green
        else:
            for c in range(3):
                values[i, c] = _TO_YCBCR[c, 0] * r + _TO_YCBCR[c, 1] * g + _TO_YCBCR[c, 2] * b + 512 >> 10


@kernel
def to_rgb(values: Array, exact: bool, rgb: Array) -> None:
    """Fill (n, 3) uint8 `rgb` from the first three columns of `values`."""
    for i in range(len(rgb)):
        y, u, v = np.int64(values[i, 0]), np.int64(values[i, 1]), np.int64(values[i, 2])
        blue = y - (v >> 1) - (u >> 1)
        for c in range(3):
            if exact:
                level = (blue + u, y - (v >> 1) + v, blue)[c]
            else:
                level = _TO_RGB[c, 0] * y + _TO_RGB[c, 1] * u + _TO_RGB[c, 2] * v + (1 << 21) >> 22
            rgb[i, c] = min(max(level + 128, 0), 255)
