"""Numbers as text, at the speed of a disk.

Replicas depend on every byte, so docs/format-source.md freezes it.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import kernel

_POWERS = np.array([float(10**power) for power in range(23)])
_SPACE, _MINUS, _POINT, _ZERO = b" -.0"
_Small = Annotated[int, msgspec.Meta(ge=0, le=64)]


class Style(NamedTuple):
    """`s` is the shortest text that reads back, with `precision` decimal places or more. `f` is the same for
    an integer that is spelt as a float. `g` and `e` are printf's. Spaces or `zeros` fill the `width`.
    """

    kind: Literal["s", "f", "g", "e"] = "s"
    precision: _Small = 0
    width: _Small = 0
    zeros: bool = False


def spell(columns: Sequence[Array], styles: Sequence[Style], gaps: Sequence[bytes]) -> bytes:
    """The rows, with a gap before each cell and one after the last."""
    rows = len(columns[0])
    between = [np.broadcast_to(np.frombuffer(gap, np.uint8), (rows, len(gap))) for gap in gaps]
    cells = map(cells_of, columns, styles, strict=True)
    parts = [part for pair in zip(between, cells, strict=False) for part in pair]
    return np.hstack([*parts, between[-1]]).tobytes().translate(None, b"\0")


def cells_of(column: Array, style: Style) -> Array:
    """(n, width) uint8: each value as text, padded with zero bytes."""
    places, others = np.zeros(len(column), np.int8), np.arange(0)
    if column.dtype.kind == "f" or style.kind != "s":
        digits = np.zeros(len(column), np.uint64)
        with np.errstate(invalid="ignore"):
            column = column if column.dtype.kind == "f" else column.astype(np.float64)
            sizes = np.abs(column, dtype=np.float64)
        if style.kind in "sf":
            _shorten(sizes, column.itemsize == 4, style.precision, digits, places)
        else:
            _round(sizes, style.precision if style.kind == "g" else 0, digits, places)
        negative, others = np.signbit(column), np.flatnonzero(places < 0)
    else:
        negative, digits = column < 0, column.astype(np.uint64)
        np.negative(digits, out=digits, where=negative)
    slow = _spell_others(column[others], style)
    texts = np.array([text.rjust(style.width) for text in slow] if style.width else slow, "S")
    width = max(len(str(digits.max(initial=0))), int(places.max(initial=0)) + 1) + 2
    cells = np.zeros((len(column), max(width, texts.itemsize, style.width)), np.uint8)
    _write(digits, places, negative, style.width, style.zeros, cells)
    cells.view(f"S{cells.shape[1]}")[others, 0] = texts
    return cells


def _spell_others(column: Array, style: Style) -> list[str]:
    values = column.tolist()
    if style.kind in "ge":
        cells = list(map(f"%.{style.precision}{style.kind}".__mod__, values))
    else:
        cells = list(map(repr, values if column.itemsize == 8 else _as_shortest_doubles(column)))
        if style.precision > 1:
            fixed = map(f"%.{style.precision}f".__mod__, values)
            cells = [a if float(a) == value else b for a, b, value in zip(fixed, cells, values, strict=True)]
    for row in np.flatnonzero(np.isnan(column) & np.signbit(column)):
        cells[row] = "-nan"
    return cells


def _as_shortest_doubles(column: Array) -> list[float]:
    """NumPy's shortest digits.

    Where it changes to an exponent depends on its release, so Python lays them out.
    """
    return list(map(float, column.astype(str).tolist()))


@kernel
def _shorten(sizes: Array, single: bool, fewest: int, digits: Array, places: Array) -> None:
    """Each size as digits over a power of ten. `places` is -1 where 15 digits are too few."""
    for row in range(len(sizes)):
        size, places[row] = sizes[row], -1
        for count in range(
            fewest, min(len(_POWERS), 99 if size >= 1e-4 else fewest + 1)
        ):  # 1e-07, not 0.0000001
            whole = np.rint(size * _POWERS[count])
            if not whole < 1e15:
                break
            back = whole / _POWERS[count]
            if back == size or (single and np.float32(back) == size):
                digits[row], places[row] = whole, count
                break


@kernel
def _round(sizes: Array, significant: int, digits: Array, places: Array) -> None:
    """As `_shorten`, to so many digits and without trailing zeros.

    `places` is -1 where %g has an exponent.
    """
    for row in range(len(sizes)):
        size, places[row], count = sizes[row], -1, 0
        if not 0 < significant <= 15 or not (size == 0 or 1e-4 <= size < _POWERS[significant] - 0.5):
            continue
        while size and size * _POWERS[count] < _POWERS[significant - 1]:
            count += 1
        whole = np.int64(np.rint(size * _POWERS[count]))
        while count and whole % 10 == 0:
            whole, count = whole // 10, count - 1
        digits[row], places[row] = whole, count


@kernel
def _write(digits: Array, places: Array, negative: Array, width: int, zeros: bool, cells: Array) -> None:
    ten, before = np.uint64(10), cells.shape[1] - 1 - width
    for row in range(len(digits)):
        rest, at, count = digits[row], cells.shape[1] - 1, 0
        while rest or count <= places[row] or (zeros and at > before + negative[row]):
            if count and count == places[row]:
                cells[row, at] = _POINT
                at -= 1
            cells[row, at] = _ZERO + np.uint8(rest % ten)
            rest, at, count = rest // ten, at - 1, count + 1
        if negative[row]:
            cells[row, at] = _MINUS
            at -= 1
        for blank in range(before + 1, at + 1):
            cells[row, blank] = _SPACE
