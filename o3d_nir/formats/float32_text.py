"""Whether decimals that a header declares as float32 have more digits than a float32 gives back."""

import math

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import inline, kernel

_SLACK = 1e-15  # a few roundings of float64


def loses_digits(column: Array) -> bool:
    """Whether some float64 is not its nearest float32, printed to any number of places."""
    column, row = np.ascontiguousarray(column), -1
    while (row := _next_lost(column, row + 1)) < len(column):
        # At a power of two, the shortest spelling of a float32 need not be a rounding of it.
        with np.errstate(over="ignore"):
            if float(str(np.float32(column[row]))) != column[row]:
                return True
    return False


@inline
def _is_rounding(size: float, error: float, power: float) -> bool:
    """Whether `size` is a whole number of steps of 1 / `power`, and `error` half a step at most."""
    steps = size * power
    return bool(error * power <= 0.5 and abs(steps - np.rint(steps)) <= steps * _SLACK)


@kernel
def _next_lost(column: Array, start: int) -> int:
    power = 1.0  # the last row's mostly serves, and saves a logarithm
    for row in range(start, len(column)):
        size = abs(column[row])
        error = abs(np.float64(np.float32(size)) - size) - size * _SLACK
        if error > 0 and not _is_rounding(size, error, power):
            if not 1e-300 < error < 1e300:
                return row
            power = 10.0 ** np.floor(-math.log10(2 * error))
            if not _is_rounding(size, error, power):
                return row
    return len(column)
