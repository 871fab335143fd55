"""LZF, as compressed PCD uses it.

It is written here because the Python package needs a C compiler, and because only a compressor that makes the
same choices as a file's own can repeat its bytes. docs/format-source.md freezes those choices.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.errors import InputError
from o3d_nir.kernels.jit import inline, kernel

LARGEST = 2**31 - 2**27
"""The most bytes that fit PCD's sizes, even if they are noise."""

_LONGEST_RUN, _LONGEST_MATCH, _WINDOW = 32, 264, 8192


class Variant(NamedTuple):
    """The hash has `bits` and a `factor`. The last `entered` places of a match are entered in its table."""

    bits: int
    factor: int
    entered: int


VARIANTS = (Variant(13, 1, 1), Variant(16, 5, 2))
"""PCL's, and that of liblzf, which Open3D and pypcd use."""


def compress(raw: bytes, variant: Variant = VARIANTS[0]) -> bytes:
    """The packed size and the raw size, and the packed bytes."""
    packed = np.empty(len(raw) + len(raw) // _LONGEST_RUN + 8, np.uint8)
    size = _compress(np.frombuffer(raw, np.uint8), np.zeros(1 << variant.bits, np.int32), *variant, packed)
    return struct.pack("<II", size, len(raw)) + packed[:size].tobytes()


def decompress(packed: bytes, most: int) -> bytes:
    raw = np.empty(most, np.uint8)
    size = _decompress(np.frombuffer(packed, np.uint8), raw)
    if size < 0:
        raise InputError("its compressed rows are damaged")
    return raw[:size].tobytes()


@inline
def _slot(raw: Array, at: int, bits: int, factor: int) -> int:
    value: Any = np.int64(raw[at]) << 16 | np.int64(raw[at + 1]) << 8 | np.int64(raw[at + 2])
    return (value >> 24 - bits) - value * factor & (1 << bits) - 1


@inline
def _put_literals(raw: Array, start: int, end: int, packed: Array, size: int) -> int:
    for first in range(start, end, _LONGEST_RUN):
        count = min(_LONGEST_RUN, end - first)
        packed[size] = count - 1
        for i in range(count):
            packed[size + 1 + i] = raw[first + i]
        size += 1 + count
    return size


@kernel
def _compress(raw: Array, table: Array, bits: int, factor: int, entered: int, packed: Array) -> int:
    at = written = size = 0
    while at < len(raw) - 2:
        slot = _slot(raw, at, bits, factor)
        seen, table[slot] = table[slot], at
        near = seen > 0 and at - seen <= _WINDOW
        if not (
            near and raw[seen] == raw[at] and raw[seen + 1] == raw[at + 1] and raw[seen + 2] == raw[at + 2]
        ):
            at += 1
            continue
        longest = min(len(raw) - at - 2, _LONGEST_MATCH)
        length, longest = 3, max(longest, 19) if longest > 16 else longest
        while length < longest and raw[seen + length] == raw[at + length]:
            length += 1
        size = _put_literals(raw, written, at, packed, size)
        packed[size] = min(length - 2, 7) << 5 | at - seen - 1 >> 8
        if length >= 9:
            size += 1
            packed[size] = length - 9
        packed[size + 1] = at - seen - 1 & 255
        size, at = size + 2, at + length
        written = at
        for place in range(at - entered, at if at < len(raw) - 2 else 0):
            table[_slot(raw, place, bits, factor)] = place
    return _put_literals(raw, written, len(raw), packed, size)


@kernel
def _decompress(packed: Array, raw: Array) -> int:
    """The number of bytes, or -1."""
    at = size = 0
    while at < len(packed):
        control: Any = np.int64(packed[at])
        at += 1
        if control < _LONGEST_RUN:
            if at + control >= len(packed) or size + control >= len(raw):
                return -1
            for i in range(control + 1):
                raw[size + i] = packed[at + i]
            at, size = at + control + 1, size + control + 1
            continue
        length = (control >> 5) + 2
        if length == 9 and at < len(packed):
            length, at = length + packed[at], at + 1
        if at == len(packed):
            return -1
        back = ((control & 31) << 8) + packed[at] + 1
        if back > size or size + length > len(raw):
            return -1
        for i in range(size, size + length):
            raw[i] = raw[i - back]
        at, size = at + 1, size + length
    return size
