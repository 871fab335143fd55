"""Codes an integer by mixing adaptive counts from several contexts with a network's distribution.

The integer becomes decisions: zero?, negative?, a search for its bit length that starts at the expected one,
and its remaining bits. Each decision's logit is a learned weighted sum of the logits of its sources.
"""

from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.entropy.arithmetic import ONE, Coder, code_bit, code_plain
from o3d_nir.entropy.logistic import halving, probability, sigmoid
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.lanes import bit_length
from o3d_nir.kernels.mlp import FRACTION, UNIT

MAX_LENGTH = 59
"""The most bits in an integer's magnitude."""

REACH = 1 << 38
"""A distribution says nothing about magnitudes beyond this."""

LOG_SCALES = (-5, 36)
"""The range of a component's log2 scale."""

CENTRE, SHIFT, SLOPE, SHARE = COLUMNS = range(4)
"""The columns of a distribution, which has a logistic in each row. See `set_component`."""

_KINDS, _TRUST = 8, 4
_ZERO, _SIGN, _FIRST, _LONGER, _SHORTER, _BITS = range(6)
_MOST_SEEN = 1023

# No entry is near a tie before rounding (a test checks), so every libm builds the same tables.
EXACT_LOGITS = UNIT * np.log((np.arange(4096) + 0.5) / (4095.5 - np.arange(4096)))
EXACT_LOGARITHMS = 256 * np.log2(1 + np.arange(256) / 256)
_LOGITS = np.rint(EXACT_LOGITS).astype(np.int16)
_LOGARITHMS = np.rint(EXACT_LOGARITHMS).astype(np.int16)
_GAINS = (2 * ONE // (2 * np.arange(_MOST_SEEN + 1) + 3)).astype(np.int32)
_TRUST_OF = np.searchsorted([2, 6, 32], np.arange(_MOST_SEEN + 1), side="right").astype(np.uint8)


class Mixer(NamedTuple):
    """`counts` has a table of `mask + 1` cells for each context, and `slots` where its decisions start.

    A cell is an int32: its probability less a half, in 2**-21, and then ten bits for how often it was seen.
    `weights` has a row for each kind of decision: the distribution's weight, then each context's by trust.
    """

    counts: Array
    mask: int
    weights: Array
    slots: Array

    @classmethod
    def start(cls, contexts: int, rows: int, has_distribution: bool) -> Self:
        size = 1 << min(max(rows.bit_length() + 1, 10), 18)
        weights = np.zeros((_KINDS, 1 + contexts * _TRUST), np.int32)
        weights[:, 0] = ONE
        weights[:, 1:] = 0 if has_distribution else 5 * ONE // (4 * max(contexts, 1))
        return cls(np.zeros(contexts * size, np.int32), size - 1, weights, np.zeros(contexts, np.int64))


@inline
def logarithm(value: int) -> int:
    """256 log2(value), for a positive value."""
    length = bit_length(value)
    return (length - 1 << 8) + _LOGARITHMS[np.uint64(value << 63 - length >> 54 & 255)]


@inline
def scramble(first: int, second: int) -> int:
    """A hash of 24 bits."""
    mixed = (np.uint64(first) * np.uint64(0x2545F491) + np.uint64(second)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(40))  # type: ignore[return-value]


@inline
def set_component(distribution: Array, row: int, centre: int, log_scale: int, log_odds: int) -> None:
    """All in 1 / UNIT. `log_odds` is the log2 of the row's share over the largest, so at most 0."""
    distribution[row, CENTRE] = min(max(centre, -REACH * UNIT), REACH * UNIT)
    width = min(max(log_scale, LOG_SCALES[0] * UNIT), LOG_SCALES[1] * UNIT) + 8 >> 4
    distribution[row, SHIFT], distribution[row, SLOPE] = (width >> 5) + 5, halving(width & 31)
    rarity = min(8 - log_odds >> 4, 16 * 32)
    distribution[row, SHARE] = halving(rarity & 31) >> (rarity >> 5)


@inline
def _tail(distribution: Array, sign: int, size: int) -> int:
    """The mass of the integers v with sign * v >= size."""
    mass, edge = 0, UNIT // 2 - min(size, REACH) * UNIT
    for row in range(len(distribution)):
        x = sign * distribution[row, CENTRE] + edge << 21 - FRACTION >> distribution[row, SHIFT]
        x = min(max(x, -1 << 22), 1 << 22) * distribution[row, SLOPE] >> 16
        mass += sigmoid(x) * distribution[row, SHARE]
    return mass


@inline
def _logit(ones: int, zeros: int) -> int:
    """Of two masses, in 1 / UNIT. The extra mass makes the odds even where both have run out."""
    return (logarithm(max(ones, 0) + 4 * ONE) - logarithm(max(zeros, 0) + 4 * ONE)) * 355 >> 8


@inline
def _decide(coder: Coder, mixer: Mixer, kind: int, node: int, hint: int, bit: int) -> int:
    counts, mask, weights, slots = mixer
    row = np.uint64(kind)
    total = weights[row, 0] * hint
    for k in range(len(slots)):
        cell = counts[np.uint64(k * (mask + 1) + (slots[k] + node & mask))]
        column = np.uint64(1 + _TRUST * k + _TRUST_OF[np.uint64(cell & _MOST_SEEN)])
        total += weights[row, column] * _LOGITS[np.uint64((cell >> 19) + 2048)]
    chance = probability(total >> 16)
    bit = code_bit(coder, chance, bit)
    error = bit * ONE - chance
    if abs(error) < 8:
        return bit
    weights[row, 0] += error * hint + (1 << 17) >> 18
    for k in range(len(slots)):
        at = np.uint64(k * (mask + 1) + (slots[k] + node & mask))
        cell = counts[at]
        seen = np.uint64(cell & _MOST_SEEN)
        logit = _LOGITS[np.uint64((cell >> 19) + 2048)]
        weights[row, np.uint64(1 + _TRUST * k + _TRUST_OF[seen])] += error * logit + (1 << 16) >> 17
        target = (1 << 20) - 1 if bit else -1 << 20
        counts[at] = cell + ((target - (cell >> 10)) * _GAINS[seen] >> 16 << 10) + (seen < _MOST_SEEN)
    return bit


@kernel
def code_mixed(coder: Coder, mixer: Mixer, distribution: Array, length: int, depth: int, value: int) -> int:
    """Write or read `value`, whose magnitude is expected to have `length` bits.

    Only the `depth` bits after the leading one are counted. `distribution` may have no rows.
    """
    known = len(distribution) > 0
    up = down = whole = 0
    if known:
        up, down = _tail(distribution, 1, 1), _tail(distribution, -1, 1)
        for row in range(len(distribution)):
            whole += distribution[row, SHARE] << 30
    if not _decide(coder, mixer, _ZERO, 0, _logit(up + down, whole - up - down) if known else 0, value != 0):
        return 0
    negative = _decide(coder, mixer, _SIGN, 1, _logit(down, up) if known else 0, value < 0)
    sign, size = 1 - 2 * negative, abs(value)

    # The magnitude has from `least` to `most` bits. The masses are those at and beyond either end.
    least, most, inner, outer = 1, MAX_LENGTH, down if negative else up, 0
    length, kind = min(max(length, 1), MAX_LENGTH - 1), _FIRST
    while least < most:
        mass = _tail(distribution, sign, 1 << length) if known else 0
        hint = _logit(mass - outer, inner - mass) if known else 0
        if _decide(coder, mixer, kind, 6 * length + 2 * kind + negative - 8, hint, size >> length != 0):
            least, inner, length, kind = length + 1, mass, length + 1, _LONGER
        else:
            most, outer, length, kind = length, mass, length - 1, _SHORTER

    found = 1 << least - 1
    for done in range(least - 1):
        shift = least - 2 - done
        if done >= depth and (not known or done >= depth + 4):
            return sign * (found | code_plain(coder, shift + 1, size))
        middle = found | 1 << shift
        mass = _tail(distribution, sign, middle) if known else 0
        hint = _logit(mass - outer, inner - mass) if known else 0
        if done < depth:
            node = 360 + 2 * middle + negative if middle < 64 else scramble(negative, middle)
            bit = _decide(coder, mixer, _BITS + min(done, 2), node, hint, size >> shift & 1)
        else:
            bit = code_bit(coder, probability(hint), size >> shift & 1)
        if bit:
            found, inner = middle, mass
        else:
            outer = mass
    return sign * found
