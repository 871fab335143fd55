"""A binary range coder whose one call, `code_bit`, both writes and reads.

A walk over a cloud passes each bit that it knows and uses the bit that comes back. So the same walk is
the encoder and the decoder, and the two cannot drift apart.
"""

from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import inline, kernel

ONE = 1 << 16
"""Probabilities are integers in units of 1 / ONE."""

_WRITING, _LOW, _RANGE, _POSITION = range(4)
_WINDOW_BYTES = 6
_TOP = 1 << 8 * _WINDOW_BYTES


class Coder(NamedTuple):
    """`state` is (4,) int64. While reading, its `_LOW` holds the code less the interval's lower end."""

    state: Array
    data: Array


def writer(capacity: int) -> Coder:
    """A coder that can write `capacity` bytes. No bit takes more than two."""
    return Coder(np.array([1, 0, _TOP, 0], np.int64), np.zeros(capacity + _WINDOW_BYTES, np.uint8))


def reader(data: bytes) -> Coder:
    """A coder that reads `data`, followed by as many zeros as it is asked for."""
    code = int.from_bytes(data[:_WINDOW_BYTES].ljust(_WINDOW_BYTES, b"\0"), "big")
    return Coder(np.array([0, code, _TOP, _WINDOW_BYTES], np.int64), np.frombuffer(bytearray(data), np.uint8))


def finish(coder: Coder) -> bytes:
    """The bytes that decode to what was written. Of their last window, trailing zeros are left out."""
    _, low, width, position = coder.state.tolist()
    if position > len(coder.data):
        raise OverflowError("the range coder's buffer was too small")
    unit = 1 << width.bit_length() - 1
    value = (int.from_bytes(coder.data[:position].tobytes(), "big") * _TOP + low + unit - 1) // unit * unit
    data = value.to_bytes(position + _WINDOW_BYTES, "big")
    return data[:position] + data[position:].rstrip(b"\0")


@kernel
def is_spent(coder: Coder) -> bool:
    """Whether a reader has gone further past the end of its data than any writer's bytes would take it."""
    return not is_writing(coder) and coder.state[_POSITION] > len(coder.data) + _WINDOW_BYTES


@inline
def is_writing(coder: Coder) -> bool:
    return coder.state[_WRITING] != 0


@inline
def code_bit(coder: Coder, probability: int, bit: int) -> int:
    """Write `bit`, or read one, given the probability that it is 1. Returns the bit."""
    state = coder.state
    split = (state[_RANGE] >> 16) * min(max(probability, 1), ONE - 1)
    writing = is_writing(coder)
    one = bit != 0 if writing else state[_LOW] < split
    if one:
        state[_RANGE] = split
    else:
        state[_LOW] += split if writing else -split
        state[_RANGE] -= split
    if state[_RANGE] < _TOP >> 8:
        _renormalise(coder)
    return 1 if one else 0


@kernel
def _renormalise(coder: Coder) -> None:
    state, data = coder
    while state[_RANGE] < _TOP >> 8:
        position = state[_POSITION]
        if not is_writing(coder):
            state[_LOW] = state[_LOW] << 8 | (data[position] if position < len(data) else 0)
        elif position < len(data):
            carry = state[_LOW] >> 40
            while carry:
                carry += data[position]
                data[position] = carry & 255
                carry >>= 8
                position -= 1
            state[_LOW] = (state[_LOW] & (_TOP >> 8) - 1) << 8
        state[_RANGE] <<= 8
        state[_POSITION] += 1


@inline
def code_plain(coder: Coder, count: int, value: int) -> int:
    """Write or read the low `count` bits of `value` at one bit each, highest first."""
    result = 0
    for shift in range(count - 1, -1, -1):
        result = result << 1 | code_bit(coder, ONE // 2, value >> shift & 1)
    return result
