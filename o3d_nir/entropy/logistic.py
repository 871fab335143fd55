"""The logistic function in integers, and the coding of an integer under a mixture of two logistics."""

from typing import NamedTuple

import numpy as np

from o3d_nir.entropy.arithmetic import ONE, Coder, code_bit
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.mlp import FRACTION, UNIT

WHOLE = 1 << 30
"""Masses are integers in units of 1 / WHOLE."""

LOG_SCALES = (-5, 11)
"""The range of a logistic's log2 scale."""

_REACH = 20
_MAX_DOUBLINGS = 17

# No entry is near a tie before rounding (a test checks), so every libm builds the same tables.
EXACT_SIGMOID = WHOLE / (1 + np.exp(-np.arange(-_REACH * 64, _REACH * 64 + 2) / 64))
EXACT_SLOPES = 2.0 ** (16 - np.arange(LOG_SCALES[0] * 32, LOG_SCALES[1] * 32 + 1) / 32)
_SIGMOID = np.rint(EXACT_SIGMOID).astype(np.int32)
_SLOPES = np.rint(EXACT_SLOPES).astype(np.int64)


class Mixture(NamedTuple):
    """Two logistics about one centre, in 1 / UNIT. Slopes are 2**16 / scale; `share` is in 1 / ONE."""

    centre: int
    first_slope: int
    second_slope: int
    share: int


@inline
def sigmoid(x: int) -> int:
    """The logistic function of x / 2**16, in 1 / WHOLE."""
    position = min(max(x, -_REACH << 16), _REACH << 16) + (_REACH << 16)
    low, high = _SIGMOID[np.uint64(position >> 10)], _SIGMOID[np.uint64((position >> 10) + 1)]
    return low + ((high - low) * (position & 1023) >> 10)


@inline
def probability(logit: int) -> int:
    """A network's logit as a probability in 1 / ONE."""
    return sigmoid(logit << 16 - FRACTION) >> 14


@inline
def halving(exponent: int) -> int:
    """2**(16 - exponent / 32), for an exponent from 0 to 31."""
    return _SLOPES[np.uint64(exponent - LOG_SCALES[0] * 32)]


@inline
def _slope(log_scale: int) -> int:
    clamped = min(max(log_scale, LOG_SCALES[0] * UNIT), LOG_SCALES[1] * UNIT)
    return _SLOPES[clamped - LOG_SCALES[0] * UNIT + 8 >> 4]


@inline
def mixture(centre: int, first_log_scale: int, second_log_scale: int, logit: int) -> Mixture:
    """From a network's outputs: two log2 scales, and the logit of the first's share."""
    return Mixture(centre, _slope(first_log_scale), _slope(second_log_scale), probability(logit))


@inline
def _tail(model: Mixture, sign: int, size: int) -> int:
    """The mass of the integers v with sign * v >= size."""
    x = sign * model.centre + UNIT // 2 - size * UNIT
    first, second = sigmoid(x * model.first_slope >> FRACTION), sigmoid(x * model.second_slope >> FRACTION)
    return second + ((first - second) * model.share >> 16)


@inline
def _ratio(part: int, whole: int) -> int:
    # The extra counts make the odds even where both masses have run out.
    return (part + 1) * ONE // (max(whole, part) + 2)


@inline
def cost(model: Mixture, value: int) -> float:
    """About how many bits `value` takes. For the encoder's choices only."""
    sign = -1 if value < 0 else 1
    return 30 - np.log2(max(_tail(model, sign, abs(value)) - _tail(model, sign, abs(value) + 1), 1))


@kernel
def code_integer(coder: Coder, model: Mixture, value: int) -> int:
    """Write or read an integer of magnitude up to 2**17: zero?, its sign, then a galloping search."""
    up, down = _tail(model, 1, 1), _tail(model, -1, 1)
    if not code_bit(coder, up + down >> 14, value != 0):
        return 0
    sign = 1 if code_bit(coder, _ratio(up, up + down), value > 0) else -1
    low, low_mass = 1, up if sign > 0 else down
    high, high_mass = 2, _tail(model, sign, 2)
    while high <= 1 << _MAX_DOUBLINGS and code_bit(coder, _ratio(high_mass, low_mass), abs(value) >= high):
        low, low_mass = high, high_mass
        high = 2 * low - 1
        high_mass = _tail(model, sign, high)
    while high - low > 1:
        middle = low + high >> 1
        mass = _tail(model, sign, middle)
        if code_bit(coder, _ratio(max(mass - high_mass, 0), low_mass - high_mass), abs(value) >= middle):
            low, low_mass = middle, mass
        else:
            high, high_mass = middle, mass
    return sign * low
