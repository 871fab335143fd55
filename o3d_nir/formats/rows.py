"""Rows of numbers as text, for ASCII PLY, ASCII PCD and the plain text formats."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO

import numpy as np

from o3d_nir.cloud import Array, bits
from o3d_nir.errors import InputError
from o3d_nir.formats.columns import BLOCK_ROWS, truncated

# A line's number in its file, and its text.
Line = tuple[int, str]


def to_text(data: bytes) -> str:
    """Bytes that are not UTF-8, as in an old comment, survive the way back through `to_bytes`."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise InputError("a name or a comment is not valid text") from error


def filled(lines: Iterable[str], first: int = 1) -> Iterator[Line]:
    """The lines that are not blank, numbered from `first`."""
    return (line for line in enumerate(lines, first) if not line[1].isspace())


def blocks(lines: Iterator[Line]) -> Iterator[list[Line]]:
    return iter(lambda: list(islice(lines, BLOCK_ROWS)), [])


def parse(block: Sequence[Line], dtypes: Sequence[np.dtype], separator: str | None = None) -> list[Array]:
    """One array a column. Refuses a line that is not one number for each of `dtypes`, by its number."""
    # Through float64, so that an integer may be spelt 255.0; only 64-bit integers do not fit it.
    record = np.dtype([("", dtype if dtype.itemsize == 8 else np.float64) for dtype in dtypes])
    try:
        table = np.loadtxt([text for _, text in block], record, None, separator, ndmin=1)
    except ValueError as error:
        if len(block) == 1:
            raise _bad_line(block[0], len(dtypes), separator) from error
        for half in (block[: len(block) // 2], block[len(block) // 2 :]):
            parse(half, dtypes, separator)
        raise
    return [
        _narrow(table[name], dtype, block) for name, dtype in zip(record.names or (), dtypes, strict=True)
    ]


def _narrow(column: Array, dtype: np.dtype, block: Sequence[Line]) -> Array:
    with np.errstate(all="ignore"):
        cast = column.astype(dtype)
    wrong = np.isinf(cast) != np.isinf(column) if dtype.kind == "f" else cast != column
    if wrong.any():
        row = wrong.argmax()
        raise InputError(f"line {block[row][0]} holds {column[row]:g} where the header declares {dtype}")
    return cast


def _bad_line(line: Line, width: int, separator: str | None) -> InputError:
    number, text = line
    cells = text.split(separator)
    if len(cells) != width:
        return wrong_width(number, len(cells), width)
    culprit = next((cell for cell in cells if not is_number(cell)), text).strip()
    return InputError(f"line {number} holds {culprit[:60]!r}, which is not a number that fits its column")


def wrong_width(number: int, found: int, width: int) -> InputError:
    return InputError(f"line {number} has {found} values instead of {width}; correct or remove it")


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell


def read_rows(lines: Iterator[Line], dtypes: Sequence[np.dtype], rows: int) -> list[Array]:
    """One array a column, from the next `rows` lines of space-separated numbers."""
    parts = [parse(block, dtypes) for block in blocks(islice(lines, rows))]
    parts.append([np.empty(0, dtype) for dtype in dtypes])
    columns = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
    if len(columns[0]) < rows:
        raise truncated(rows, len(columns[0]))
    return columns


def spell(column: Array, decimals: int = -1) -> list[str]:
    """Each value as text that reads back to it: with `decimals` places if those suffice, else the fewest."""
    if column.dtype.kind != "f":
        return list(map(str, (column.view(np.uint8) if column.dtype == bool else column).tolist()))
    with np.errstate(all="ignore"):
        if decimals >= 0 and np.array_equal(bits(np.round(column, decimals)), bits(column)):
            cells = list(map(f"%.{decimals}f".__mod__, column.tolist()))
        else:
            cells = list(map(repr, column.tolist())) if column.itemsize == 8 else column.astype(str).tolist()
    for row in np.flatnonzero(np.isnan(column) & np.signbit(column)):
        cells[row] = "-nan"
    return cells


def write_rows(file: BinaryIO, columns: Sequence[Array], newline: str = "\n") -> None:
    """Space-separated rows, under a header that declares their types."""
    for start in range(0, len(columns[0]), BLOCK_ROWS):
        cells = [spell(column[start : start + BLOCK_ROWS], decimals=0) for column in columns]
        write_lines(file, map(" ".join, zip(*cells, strict=True)), newline)


def write_lines(file: BinaryIO, lines: Iterable[str], newline: str = "\n") -> None:
    file.write(to_bytes(newline.join([*lines, ""])))
