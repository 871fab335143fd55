"""Reads the occupancy around a voxel as a few words of bits.

Voxels near the sweep's plane are kept in a bit table, where a line along z starts at a linear function
of x and y. A whole line of the window is then one load. Past about 2,000 voxels in y or z, far voxels can
share a bit. That blurs a context a little, in the same way for encoder and decoder.
"""

from collections.abc import Callable
from itertools import groupby, product
from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import inline
from o3d_nir.kernels.keys import BITS, split

REACH = 4
"""No window looks further along an axis."""

_Y_STRIDE, _X_STRIDE = 2099, 2099 * 2063 + 811
_LINE_MASK = (1 << 26) - 1
_BASE, _Z, _MASK, _WORD, _SHIFT = range(5)


class Window(NamedTuple):
    """`lines` is (lines, 5) int64. `offsets` is (64 * words, 3): the voxel that each bit stands for."""

    lines: Array
    offsets: Array

    @classmethod
    def where(cls, inside: Callable[[int, int, int], bool]) -> Self:
        """The window of the offsets that pass. Lines fill words first fit, longest first."""
        chosen = [offset for offset in product(range(-REACH, REACH + 1), repeat=3) if inside(*offset)]
        runs = sorted((list(run) for _, run in groupby(chosen, lambda o: o[:2])), key=len, reverse=True)
        words: list[list[tuple[int, ...]]] = []
        lines = []
        for run in runs:
            word = next((w for w, used in enumerate(words) if len(used) + len(run) <= 64), len(words))
            if word == len(words):
                words.append([])
            x, y, z = run[0]
            lines.append((x * _X_STRIDE + y * _Y_STRIDE, z, (1 << len(run)) - 1, word, len(words[word])))
            words[word] += run
        offsets = [offset for used in words for offset in used + [(0, 0, 0)] * (64 - len(used))]
        return cls(
            np.array(sorted(lines, key=lambda line: line[_WORD]), np.int64), np.array(offsets, np.int64)
        )

    @property
    def words(self) -> int:
        return len(self.offsets) // 64


class BitTable(NamedTuple):
    """`octets` holds the bits; `pairs[i]` is octets i and i + 1 as one little-endian number."""

    octets: Array
    pairs: Array

    @classmethod
    def empty(cls) -> Self:
        octets = np.zeros((_LINE_MASK + (1 << BITS) >> 3) + 8, np.uint8)
        return cls(octets, np.ndarray(len(octets) - 1, "<u2", octets, strides=1))


@inline
def _line_and_z(key: int) -> tuple[int, int]:
    x, y, z = split(key)
    return x * _X_STRIDE + y * _Y_STRIDE, z + REACH


@inline
def put(table: BitTable, key: int, bit: int) -> None:
    line, z = _line_and_z(key)
    address = (line & _LINE_MASK) + z
    octet = np.uint64(address >> 3)
    table.octets[octet] = table.octets[octet] & ~(1 << (address & 7)) | bit << (address & 7)


@inline
def put_below(table: BitTable, keys: Array, start: int, end: int, plane: int, bit: int) -> int:
    """Set or clear the voxels of `keys[start:end]` whose x is below `plane`. Returns the next index."""
    while start < end and keys[start] >> 2 * BITS < plane:
        put(table, keys[start], bit)
        start += 1
    return start


@inline
def follow(table: BitTable, keys: Array, hidden: int, shown: int, key: int) -> tuple[int, int]:
    """Move the table, which holds `keys[hidden:shown]`, on to the planes within REACH of `key`."""
    x = key >> 2 * BITS
    hidden = put_below(table, keys, hidden, shown, x - REACH, 0)
    return hidden, put_below(table, keys, shown, len(keys), x + REACH + 1, 1)


@inline
def read(table: BitTable, lines: Array, key: int, words: Array, first: int) -> None:
    """Write the window around `key` to `words[first:]`."""
    line, z = _line_and_z(key)
    word = bits = 0
    for i in range(len(lines)):
        if lines[i, _WORD] != word:
            words[first + word] = bits
            word, bits = word + 1, 0
        address = (line + lines[i, _BASE] & _LINE_MASK) + z + lines[i, _Z]
        run = np.int64(table.pairs[np.uint64(address >> 3)]) >> (address & 7) & lines[i, _MASK]
        bits |= run << lines[i, _SHIFT]
    words[first + word] = bits
