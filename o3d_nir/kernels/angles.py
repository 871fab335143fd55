"""Trigonometry that gives the same bits on every machine, which a C library's does not.

It uses only the operations that IEEE 754 rounds exactly, and numba does not fuse or reorder those.
Angles are in turns.
"""

import math

import numpy as np

from o3d_nir.kernels.jit import inline

TURN = 2 * math.pi


@inline
def sine_ratio(square: float) -> float:
    """sin(x) / x, given x squared, for x up to pi / 4 radians."""
    total = 1.0
    for k in (12, 10, 8, 6, 4, 2):
        total = 1.0 - square * (1.0 / (k * (k + 1))) * total
    return total


@inline
def cosine_sine(turns: float) -> tuple[float, float]:
    quarters = np.floor(4.0 * turns + 0.5)
    x = (turns - 0.25 * quarters) * TURN
    sine = x * sine_ratio(x * x)
    cosine = math.sqrt(1.0 - sine * sine)
    if int(quarters) & 1:
        cosine, sine = -sine, cosine
    return (-cosine, -sine) if int(quarters) & 2 else (cosine, sine)


@inline
def azimuth(x: float, y: float) -> float:
    """The angle of (x, y), above -1/2 and up to 1/2. That of the origin is 0."""
    major, minor = max(abs(x), abs(y)), min(abs(x), abs(y))
    if major == 0.0:
        return 0.0
    # Halving the angle twice makes the series short.
    major += math.sqrt(major * major + minor * minor)
    tangent = minor / (major + math.sqrt(major * major + minor * minor))
    total = 0.0
    for k in (15, 13, 11, 9, 7, 5, 3, 1):
        total = 1.0 / k - tangent * tangent * total
    turns = tangent * total * (4.0 / TURN)
    turns = 0.25 - turns if abs(y) > abs(x) else turns
    turns = 0.5 - turns if x < 0.0 else turns
    return -turns if y < 0.0 else turns
