"""Rows of numbers as text, for ASCII PLY, ASCII PCD and the plain text formats."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import BinaryIO, Self, TextIO

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.errors import InputError

_BLOCK_CHARACTERS = 1 << 20  # also the length to which any line is read
_SMALL_FILE_BYTES = 1 << 25


# A line's number in its file, and its text.
Line = tuple[int, str]


@dataclass(frozen=True)
class Block:
    """Whole lines, each with its line feed."""

    numbers: Sequence[int]
    text: str

    @classmethod
    def of(cls, lines: Sequence[Line]) -> Self:
        return cls([number for number, _ in lines], "".join(f"{text}\n" for _, text in lines))

    @cached_property
    def lines(self) -> list[Line]:
        """Those that are not blank."""
        return [line for line in zip(self.numbers, self.text.split("\n"), strict=False) if line[1].strip()]


class LineReader:
    """Gives a file's lines in blocks."""

    def __init__(self, file: TextIO, first: int) -> None:
        self._file, self._number, self._pending = file, first, ""
        self.crlf = self.open_end = False  # how the lines so far ended, and whether the last had no end

    def take(self, most: int = sys.maxsize) -> Block | None:
        """The next lines, no more than `most` and not all blank; None at the end."""
        while not (rest := self._pending.lstrip()):
            self._number += self._pending.count("\n")
            self._pending = self._read()
            if not self._pending:
                return None
        start = self._pending.rfind("\n", 0, len(self._pending) - len(rest)) + 1
        first, text = self._number + self._pending.count("\n", 0, start), self._pending[start:]
        count = text.count("\n")
        self._pending = text.split("\n", most)[-1] if count > most else ""
        self._number = first + min(count, most)
        return Block(range(first, self._number), text[: len(text) - len(self._pending)])

    def lines(self, count: int) -> Iterator[Line]:
        """The next `count` lines that are not blank."""
        while count and (block := self.take(count)):
            count -= len(block.lines)
            yield from block.lines

    def _read(self) -> str:
        text, end = self._file.read(_BLOCK_CHARACTERS), self._file.readline(_BLOCK_CHARACTERS)
        if len(end) == _BLOCK_CHARACTERS:
            number = self._number + text.count("\n")
            raise InputError(
                f"line {number} has over {len(end):,} characters, so it is not a table of points"
            )
        if text := text + end:
            self.crlf, self.open_end = self._file.newlines == "\r\n", not text.endswith("\n")
        return text + "\n" if text and self.open_end else text


@contextmanager
def reading(path: Path, offset: int = 0, first: int = 1) -> Iterator[LineReader]:
    """The lines from that byte on, numbered from `first`."""
    with path.open("rb") as file:
        file.seek(offset)
        with io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text:
            yield LineReader(text, first)


def parsed_once[T](path: Path, parse: Callable[[], Iterable[T]]) -> Callable[[], Iterable[T]]:
    """`parse`, for a reader that needs two passes. A small file's blocks are kept for the second."""
    return cache(lambda: list(parse())) if path.stat().st_size <= _SMALL_FILE_BYTES else parse


def to_text(data: bytes) -> str:
    """Bytes that are not UTF-8, as in an old comment, survive the way back through `to_bytes`."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise InputError("a name or a comment is not valid text") from error


def parse(block: Block, dtypes: Sequence[np.dtype]) -> list[Array]:
    """One array a column. Refuses a line that is not one number for each of `dtypes`, by its number."""
    from o3d_nir.formats import digits  # binary files are read without numba

    plain = digits.read(to_bytes(block.text), len(dtypes), " ").values
    values = load(block.lines, dtypes) if plain is None else plain
    return [_narrow(column, dtype, block) for column, dtype in zip(values, dtypes, strict=True)]


def load(lines: Sequence[Line], dtypes: Sequence[np.dtype], separator: str | None = None) -> list[Array]:
    """Numbers in any notation. All but 64-bit integers come as float64, so that 255 may be spelt 255.0."""
    record = np.dtype([("", dtype if dtype.itemsize == 8 else np.float64) for dtype in dtypes])
    try:
        table = np.loadtxt([text for _, text in lines], record, None, separator, ndmin=1)
    except ValueError as error:
        if len(lines) == 1:
            raise _bad_line(lines[0], len(dtypes), separator) from error
        for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
            load(half, dtypes, separator)
        raise
    return [table[name] for name in record.names or ()]


def _narrow(column: Array, dtype: np.dtype, block: Block) -> Array:
    with np.errstate(all="ignore"):
        cast = column.astype(dtype)
    wrong = np.isinf(cast) != np.isinf(column) if dtype.kind == "f" else cast != column
    if wrong.any():
        row = wrong.argmax()
        raise InputError(f"line {block.lines[row][0]} holds {column[row]:.10g}, which is not a {dtype} value")
    return cast


def _bad_line(line: Line, width: int, separator: str | None) -> InputError:
    number, text = line
    cells = text.split(separator)
    if len(cells) != width:
        return wrong_width(number, len(cells), width)
    if words := [cell.strip() for cell in cells if not is_number(cell)]:
        return InputError(f"line {number} holds {words[0][:60]!r}, which is not a plain number like -1234.5")
    return InputError(f"line {number} holds a number that its column's 64-bit integers cannot")


def wrong_width(number: int, found: int, width: int) -> InputError:
    return InputError(f"line {number} has {found} values instead of {width}; correct or remove it")


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell


def check_room(rows: int, width: int, available: int) -> None:
    """Refuse a count of rows that the `available` bytes cannot hold, before memory is set aside for them."""
    if rows * 2 * width > available + 1:
        raise InputError(
            f"its header promises {rows:,} rows and only {available:,} bytes follow; it is truncated"
        )


def spell_rows(
    columns: Sequence[Array], places: Sequence[int] = (), separator: str = " ", newline: str = "\n"
) -> bytes:
    """Lines whose numbers read back to the same values. A float has its column's `places`, or more."""
    from o3d_nir.formats.spelling import Style, spell

    gaps = [b"", *[separator.encode()] * (len(columns) - 1), newline.encode()]
    return spell(columns, [Style("s", fewest) for fewest in places or [0] * len(columns)], gaps)


def write_lines(file: BinaryIO, lines: Iterable[str], newline: str = "\n") -> None:
    file.write(to_bytes(newline.join([*lines, ""])))
