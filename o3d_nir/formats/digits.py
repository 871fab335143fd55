"""Plain decimals, such as -12.345, read from text at the speed of a disk.

A whole number under 2^53 and a power of ten up to 10^22 are both exact in float64, so their quotient is the
correctly rounded value of the decimal. Any other number is left to NumPy and Python.
"""

from dataclasses import dataclass

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import inline, kernel

_POWERS = np.array([float(10**power) for power in range(23)])
_EXACT = 2**53
_TAB, _NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE = b"\t\n +-.09"


@dataclass(frozen=True)
class Reading:
    regular: bool  # each line is blank or has one cell a column; if not, the rest is incomplete
    values: Array | None  # (columns, rows) float64, if the text is regular and every cell is plain
    places: Array  # each column's fewest decimal places; inf if it has no plain decimal
    long: Array  # whether it has an integer that float64 may round


def read(text: bytes, width: int, separator: str, mark: str = ".") -> Reading:
    """Lines of `width` cells, each ending in a line feed. A space as `separator` stands for any blanks."""
    values = np.empty((width, len(text) // (2 * width) + 1))  # a cell takes two bytes or more
    places, long = np.full(width, np.inf), np.zeros(width, bool)
    data = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
    rows, plain = _read(data, ord(separator), ord(mark), values, places, long)
    return Reading(rows >= 0, values[:, :rows] if plain else None, places, long)


@inline
def _is_blank(byte: int, separator: int) -> bool:
    return byte == _SPACE or (byte == _TAB and separator != _TAB)


@inline
def _past_blanks(text: Array, at: int, separator: int) -> int:
    while _is_blank(text[at], separator):
        at += 1
    return at


@inline
def _past_digits(text: Array, at: int, digits: int) -> tuple[int, int]:
    while _ZERO <= text[at] <= _NINE:
        at, digits = at + 1, min(digits * 10 + text[at] - _ZERO, _EXACT)
    return at, digits


@kernel
def _read(
    text: Array, separator: int, mark: int, values: Array, fewest: Array, long: Array
) -> tuple[int, bool]:
    """The number of rows, or -1, and whether every value was read. The last line feed ends each loop."""
    at, row, plain = 0, 0, True
    while at < len(text):
        at = _past_blanks(text, at, separator)
        if text[at] == _NEWLINE:
            at += 1
            continue
        for column in range(len(values)):
            start, negative = at, text[at] == _MINUS
            first = at + 1 if negative or text[at] == _PLUS else at
            point, digits = _past_digits(text, first, 0)
            at, places = point, 0
            if text[at] == mark:
                at, digits = _past_digits(text, at + 1, digits)
                places = at - point - 1
            end = at
            while not (text[at] == _NEWLINE or text[at] == separator or _is_blank(text[at], separator)):
                at += 1
            if at == start:
                return -1, False
            is_decimal = at == end and (point > first or places > 0)
            if is_decimal:
                fewest[column] = min(fewest[column], places)
            if is_decimal and digits < _EXACT and places < len(_POWERS):
                value = digits / _POWERS[places]
                values[column, row] = -value if negative else value
            else:
                plain = False
                long[column] |= is_decimal and end == point
            at = _past_blanks(text, at, separator)
            if text[at] == separator:
                at = _past_blanks(text, at + 1, separator)
            elif separator != _SPACE and text[at] != _NEWLINE:
                return -1, False
        if text[at] != _NEWLINE:
            return -1, False
        row += 1
    return row, plain
