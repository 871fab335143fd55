"""Works out how a text file spells its rows, from some of its lines and their values."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from o3d_nir.bitstream.replica.rows import LONGEST_GAP, SWAPS, TextLine
from o3d_nir.cloud import Array
from o3d_nir.formats.spelling import Style, cells_of

_NUMBER = rb"[-+]?(?:\d+M?\d*|M\d+)(?:[eE][-+]?\d+)?|-?(?i:nan|inf)\b|\bNA\b"
_NO_ROW = re.compile(rb"\s*(?:#|//|$)")
_FIRST_LINES, _SPREAD_LINES, _MOST_CELLS = 16, 96, 2048


class _Parsed(NamedTuple):
    """A line as its cells, with a gap before each and one after the last."""

    row: int
    cells: list[bytes]
    gaps: list[bytes]


def row_lines(lines: Sequence[bytes]) -> list[int]:
    """The numbers of those that are neither blank nor comments."""
    return [number for number, line in enumerate(lines) if not _NO_ROW.match(line)]


def holds_row(line: bytes, values: Sequence[Array], comma: bool) -> bool:
    """Whether the line has the first row's values."""
    parsed = None if _NO_ROW.match(line) else _parse(line, values, 0, comma)
    return parsed is not None and (any(parsed.cells) or not re.search(rb"\w", line))


def infer(lines: Sequence[bytes], values: Sequence[Array], comma: bool) -> TextLine:
    """`lines` are those of the rows, with their ends. One that does not hold its row's values has no say."""
    count = min(len(lines), len(values[0]))
    spread = np.linspace(0, count - 1, max(min(_SPREAD_LINES, _MOST_CELLS // len(values)), 4)).astype(int)
    rows = sorted({*range(min(count, _FIRST_LINES, len(spread))), *spread.tolist()}) if count else []
    parsed = [one for row in rows if (one := _parse(lines[row], values, row, comma))]
    if not parsed:
        return TextLine((Style(),) * len(values), (b"", *[b" "] * (len(values) - 1), b"\n"))
    sample = [column[[one.row for one in parsed]] for column in values]
    found = [
        _column(column, [one.cells[i] for one in parsed], [one.gaps[i] for one in parsed])
        for i, column in enumerate(sample)
    ]
    gaps = (*(gap for _, gap in found), _commonest([one.gaps[-1] for one in parsed]))
    missing = [
        one.cells[i]
        for i, column in enumerate(sample)
        for one, value in zip(parsed, column, strict=True)
        if value != value
    ]
    return TextLine(tuple(style for style, _ in found), gaps, _swaps(parsed, missing, comma))


def _swaps(parsed: Sequence[_Parsed], missing: list[bytes], comma: bool) -> frozenset[int]:
    """`missing` is the cells of the NaNs."""
    text = b" ".join(cell for one in parsed for cell in one.cells)
    wanted = {new for new in (b"E", b"Inf") if new in text} | ({b","} if comma else set())
    wanted |= {b"e+0", b"e-0"} if re.search(rb"[eE][-+]0\d\d", text) else set()
    wanted |= {_commonest(missing)} - {b"nan"} if missing else set()
    return frozenset(number for number, (_, new) in enumerate(SWAPS) if new in wanted)


def _parse(line: bytes, values: Sequence[Array], row: int, comma: bool) -> _Parsed | None:
    """Numbers that are not the row's next value belong to a gap. A NaN may have no cell."""
    number = re.compile(_NUMBER.replace(b"M", b"," if comma else rb"\."))
    cells, gaps, at = list[bytes](), [], 0
    for column in values:
        value, match = column[row], number.search(line, at)
        while match and value == value and not _reads_as(match[0], value):
            match = number.search(line, match.end())
        if value != value and not (match and b"n" in match[0].lower()):
            start = end = min(at + bool(cells), len(line.rstrip(b"\r\n")))
        elif match:
            start, end = match.span()
        else:
            return None
        gaps.append(line[at:start])
        cells.append(line[start:end])
        at = end
    return _Parsed(row, cells, [*gaps, line[at:]])


def _reads_as(cell: bytes, value: np.generic) -> bool:
    if cell == b"NA":
        return False
    number = float(cell.replace(b",", b"."))
    with np.errstate(over="ignore"):
        return bool(value == value.dtype.type(number) if value.dtype.kind == "f" else float(value) == number)  # type: ignore[arg-type]


def _column(values: Array, cells: list[bytes], gaps: list[bytes]) -> tuple[Style, bytes]:
    """The style that spells the most of these cells, and the gap before them."""
    plain = [re.sub(rb"(e[-+])0(\d\d)", rb"\1\2", cell.lower().replace(b",", b".")) for cell in cells]
    mantissas = [cell.partition(b"e")[0] for cell in plain if cell[-1:].isdigit() or cell.endswith(b".")] or [
        b""
    ]
    places = sorted(min(len(mantissa.partition(b".")[2]), 64) for mantissa in mantissas)
    digits = min(max(len(mantissa.replace(b".", b"").lstrip(b"+-0")) for mantissa in mantissas), 64)
    exact = values.dtype.kind == "f" or not places[0]
    styles = [Style("s" if exact else "f", places[0]), Style("e", places[-1])]
    styles += [Style("g", count) for count in (6, 8, 9, 17, digits) if count >= digits]
    gap, width, zeros = _commonest(gaps), 0, False
    spaced = [len(gap) - len(gap.rstrip(b" ")) + len(cell) for gap, cell in zip(gaps, cells, strict=True)]
    if any(re.match(rb"-?0\d", cell) for cell in cells):
        width, zeros = min(*map(len, cells), 64), True
    elif len(set(gaps)) > 1 and 2 * spaced.count(min(spaced)) > len(spaced):
        bare = _commonest([gap.rstrip(b" ") for gap in gaps])
        apart = all(gap.endswith(b" ") for gap in gaps)  # a longer number then keeps its blank
        gap, width = bare + b" " * apart, min(min(spaced) - apart, 64)

    def hits(style: Style) -> int:
        spelt = (row.tobytes().strip(b"\0 ") for row in cells_of(values, style))
        return sum(map(bytes.__eq__, spelt, plain, strict=True))

    padded = [style._replace(width=width, zeros=zeros) for style in styles]
    return padded[0] if hits(padded[0]) == len(cells) else max(padded, key=hits), gap


def _commonest(gaps: list[bytes]) -> bytes:
    return Counter(gaps).most_common(1)[0][0][-LONGEST_GAP:]
