"""Works out, from its first lines, how a text file is laid out: titles, header, separator, decimal mark."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import pairwise, takewhile
from typing import ClassVar

from o3d_nir.cloud import AXES
from o3d_nir.errors import InputError
from o3d_nir.formats import columns
from o3d_nir.formats.notes import Notes, OneLine
from o3d_nir.formats.rows import Line, is_number

SEPARATORS = (";", "\t", ",", "|", " ")  # a space stands for any run of white space
SPACED_COMMA = ", "  # separates where a comma without a space marks decimals
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None")
COMMENT = re.compile(r"\s*(?://|#(?![A-Z/0]+[!?]|N/A))\s*")  # but not a spreadsheet's #REF! or #N/A
_HEADER_MARK = re.compile(COMMENT.pattern + r"(?:\w+:\s+)?")  # as "//" or "# Fields: "
COUNT = re.compile(r"\s*([0-9]{1,18})[\s,;]*$")
_DOT_GROUPED = re.compile(r"[-+]?[0-9]{1,3}(?:\.[0-9]{3})+,[0-9]+")
_TIGHT_COMMA = re.compile("[0-9],[0-9]")
_WORD = re.compile(r'[\s"]*(?!nan|inf)[^\W\d]{2}', re.IGNORECASE)
_LETTER = re.compile("[a-df-z]", re.IGNORECASE)  # not an exponent's
FORMULA = re.compile(r"'*[=+\-@]")
_MOST_DIGITS = 17  # enough to name any float64
_LONG_DECIMAL = re.compile(r"(?=.{19})[-+]?[0-9]*\.([0-9]*[1-9])0*")
MOST_DECIMALS = 22  # float64 holds powers of ten exactly up to here


@dataclass(frozen=True)
class TextNotes(Notes):
    FORMAT: ClassVar = "text"
    suffix: str = ""
    separator: str = " "
    decimal_comma: bool = False
    crlf: bool = False
    titles: list[OneLine] = field(default_factory=list)  # and comments, above the rows
    remarks: list[OneLine] = field(default_factory=list)  # comments among or below the rows
    open_end: bool = False  # the last line has no line break
    header: bool = False
    header_mark: OneLine = ""  # as CloudCompare's //
    decimals: dict[str, int] = field(default_factory=dict)  # each float column's fewest places, if not 1
    scans: list[int] = field(default_factory=list)  # the counts on lines of their own, as in PTS
    label_column: bool = False  # the labels were in the file itself, not in a side file
    columns: list[str] = field(default_factory=list)  # the names of a file without a header, if not guessed

    @property
    def newline(self) -> str:
        return "\r\n" if self.crlf else "\n"

    def is_valid(self) -> bool:
        return (
            self.separator in SEPARATORS
            and (not self.header_mark or _HEADER_MARK.fullmatch(self.header_mark) is not None)
            and all(0 <= places <= MOST_DECIMALS for places in self.decimals.values())
            and all(count >= 0 for count in self.scans)
            and not any(_ends_titles(title, self.header) or COUNT.match(title) for title in self.titles)
            and all(map(COMMENT.match, self.remarks))
        )


@dataclass(frozen=True)
class Column:
    index: int  # among a line's cells
    name: str  # empty if the file gives none
    word: str  # one of its cells, if most of them are not numbers

    @property
    def title(self) -> str:
        return self.name or str(self.index + 1)


@dataclass(frozen=True)
class TextLayout:
    first_row: int  # among the lines given to `detect`
    separator: str
    decimal_comma: bool
    titles: list[str]
    header_mark: str | None  # None without a header
    count: int | None
    columns: list[Column]
    numbered: bool  # the first column seems to hold the points' numbers

    @cached_property
    def kept(self) -> list[Column]:
        return [column for column in self.columns if not column.word]


def split(line: str, separator: str) -> list[str]:
    if separator == SPACED_COMMA:
        return [cell.strip() for cell in re.split(r",(?=\s|$)", line)]
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def is_row(line: str) -> bool:
    """Whether a line is a point's: three numbers or more, and no comment or header."""
    separator = _separator(line)
    return not COMMENT.match(line) and _numbers(split(line, separator)) >= 3 and not _header(line)


def detect(lines: Sequence[Line], width: int | None = None) -> TextLayout:
    """The layout of a file that begins with these lines, none blank, and has `width` columns if known."""
    if any("\0" in text for _, text in lines):
        raise InputError("it is not UTF-8 text; save it as UTF-8 or ASCII")
    first = _first_row(lines)
    top = next((index for index in reversed(range(first)) if _header(lines[index][1])), None)
    header = None if top is None else _header(lines[top][1])
    separator = _separator(lines[first][1]) if first < len(lines) else header[0] if header else " "
    if separator == "," and _has_spaced_commas(lines[first:], len(header[2]) if header else width):
        separator = SPACED_COMMA
    if (
        header
        and header[1]
        and first < len(lines)
        and len(header[2]) != len(split(lines[first][1], separator))
    ):
        top = header = None  # a comment that merely mentions x, y and z
    if top is not None and header:
        # Below a header, a line with a missing value is a row too.
        later = (index for index in range(top + 1, first) if not COMMENT.match(lines[index][1]))
        first = next((index for index in later if _is_partial_row(lines[index][1], separator)), first)
    above = [line for index, line in enumerate(lines[:first]) if index != top]
    titles, count = _titles(above, separator, header_at=0 if top is None else lines[top][0])
    if first == len(lines) and not header and count is None:
        raise InputError("it has no line of three or more numbers, so it is not a table of points")
    sample = [(number, split(text, separator)) for number, text in lines[first:] if is_row(text)]
    if not header and sample and not width:
        _check_unnamed(lines[:first], sample, separator)
    # PTS has no point numbers.
    numbered = not header and count is None and _has_point_numbers([cells for _, cells in sample])
    names = header[2] if header else [] if sample else list(AXES)
    found = _columns(names, [cells for _, cells in sample])
    if header and (unnamed := [c.index for c in found if c.index >= len(names)]):
        number = next(number for number, cells in sample if any(cells[unnamed[0] :]))
        raise InputError(f"line {number} has more values than the {len(names)} that its header names")
    comma = _decimal_comma(sample, separator)
    return TextLayout(first, separator, comma, titles, header[1] if header else None, count, found, numbered)


def looks_named(titles: Sequence[str], width: int, separator: str) -> bool:
    """Whether `detect` would take one of these titles for the header of that many columns."""
    try:
        return detect(list(enumerate([*titles, separator.join("1" * width)]))).header_mark is not None
    except InputError:
        return True


def _first_row(lines: Sequence[Line]) -> int:
    """Above a header, a line that begins with a word is a title, even if it is "Origin: 100 200 300"."""
    above = takewhile(lambda text: not _ends_titles(text, header=True), (text for _, text in lines))
    top = next((index for index, text in enumerate(above) if not COMMENT.match(text) and _header(text)), 0)
    return next((index for index in range(top, len(lines)) if is_row(lines[index][1])), len(lines))


def _ends_titles(line: str, header: bool) -> bool:
    return not (header and _WORD.match(line)) and is_row(line)


def _is_value(cell: str) -> bool:
    return bool(_numbers([cell])) or is_number(re.sub("[,' \xa0\u202f]", "", cell))


def _numbers(cells: Sequence[str]) -> int:
    return sum(is_number(cell.replace(",", ".")) or bool(_DOT_GROUPED.fullmatch(cell)) for cell in cells)


def _separator(line: str) -> str:
    return max(SEPARATORS, key=lambda separator: _numbers(split(line, separator)))


def _has_spaced_commas(lines: Sequence[Line], width: int | None) -> bool:
    """Whether the rows are like `1,5, 2,25, 3`, with `width` values if that is known."""
    table = [split(text, SPACED_COMMA) for _, text in lines if is_row(text)]
    return (
        any(_TIGHT_COMMA.search(cell) and _numbers([cell]) for cells in table for cell in cells)
        and all(_numbers(cells) >= len(AXES) for cells in table)
        and (width is None or width != len(split(lines[0][1], ",")) or width == len(table[0]))
    )


def _is_partial_row(line: str, separator: str) -> bool:
    return not COUNT.match(line) and any(map(_is_value, split(line, separator)))


def _header(line: str) -> tuple[str, str, list[str]] | None:
    """The separator, comment mark and names of a line that names x, y and z."""
    if not _LETTER.search(line):
        return None
    mark = match[0] if (match := _HEADER_MARK.match(line)) else ""
    for separator in SEPARATORS:
        names = split(line[len(mark) :], separator)
        if set(AXES) <= set(columns.standardize(list(dict.fromkeys(names)))[0]):
            # The apostrophe that keeps a spreadsheet from running a name is not part of it.
            return (
                separator,
                mark,
                [name.removeprefix("'") if FORMULA.match(name) else name for name in names],
            )
    return None


def _titles(lines: Sequence[Line], separator: str, header_at: int) -> tuple[list[str], int | None]:
    """The titles and comments among the lines above the rows, and the count if one is there."""
    titles, count = [], None
    for number, text in lines:
        cells = [cell for cell in split(text, separator) if cell]
        is_title = COMMENT.match(text) or (number < header_at and _WORD.match(text))
        if count is None and (match := COUNT.match(text)):
            count = int(match[1])
        elif COUNT.match(text) or (not is_title and 2 * sum(map(_is_value, cells)) > len(cells)):
            raise InputError(
                f"line {number} is neither a title nor three plain numbers: {text.strip()[:60]!r}"
            )
        elif cells:
            titles.append(text)
    return titles, count


def _check_unnamed(above: Sequence[Line], sample: Sequence[tuple[int, list[str]]], separator: str) -> None:
    """Refuse a header that does not say which columns are the position, rather than guess."""
    number, cells = sample[0]
    skipped = int(not cells[0])  # pandas numbers the columns, after an index without a name
    numbered = separator == "," and cells[skipped:] == list(map(str, range(len(cells) - skipped)))
    if not (numbered and (skipped or (len(sample) > 1 and all("." in cell for cell in sample[1][1])))):
        if not above or COMMENT.match(above[-1][1]):
            return
        number, names = above[-1][0], split(above[-1][1], separator)
        if sum(map(bool, names)) != sum(map(bool, cells)):
            return
    raise InputError(
        f"line {number} looks like a header and names no x, y and z; rename those columns, or pass --columns"
    )


def _has_point_numbers(sample: Sequence[list[str]]) -> bool:
    """A surveyor's list often begins with the points' numbers, in any order, which are not x."""
    if len(sample) < 2 or not all(len(cells) > 3 and cells[0].isdecimal() for cells in sample):
        return False
    steps = [float(after[0]) - float(before[0]) for before, after in pairwise(sample)]
    counts = 2 * steps.count(1) > len(steps) or 2 * len({cells[0] for cells in sample}) > len(sample)
    fractions = sum(all("." in cell or "," in cell for cell in cells[1:3]) for cells in sample)
    return counts and 2 * fractions > len(sample)


def _columns(names: Sequence[str], sample: Sequence[list[str]]) -> list[Column]:
    """The columns that have a name or a value. Without names, the first row decides how many there are."""
    width = max(map(len, [names, *(sample if names else sample[:1])]))
    if width > columns.MOST_COLUMNS:
        raise columns.too_wide(width)
    found = []
    for index in range(width):
        name = names[index] if index < len(names) else ""
        cells = [row[index] for row in sample if index < len(row) and row[index] not in MISSING]
        if name or cells:
            _check_digits(name or str(index + 1), cells)
            words = [cell for cell in cells if not _is_value(cell)]
            found.append(Column(index, name, words[0] if 2 * len(words) > len(cells) else ""))
    return found


def _check_digits(title: str, cells: Sequence[str]) -> None:
    """Refuse a column such as seconds since 1970 to the nanosecond. A float64 printed in full passes."""
    rounded = [
        cell
        for cell in cells
        if (match := _LONG_DECIMAL.fullmatch(cell))
        and len(Decimal(cell.rstrip("0")).as_tuple().digits) > _MOST_DIGITS
        and Decimal(f"{float(cell):.{len(match[1])}f}") != Decimal(cell)
    ]
    if 2 * len(rounded) > len(cells):
        raise InputError(
            f"column {title} holds {rounded[0][:60]}, which float64 would round; "
            "save it with fewer digits, or as whole numbers of a smaller unit"
        )


def _decimal_comma(sample: Sequence[tuple[int, list[str]]], separator: str) -> bool:
    cells = [(number, cell) for number, row in sample for cell in row if "," in cell and _is_value(cell)]
    # Semicolons separate only where the comma is the decimal mark.
    if (
        cells
        and separator != ";"
        and all(re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", cell) for _, cell in cells)
    ):
        number, cell = cells[0]
        raise InputError(
            f"line {number} holds {cell}, whose comma may mark decimals or thousands; "
            "save it with decimal points and no grouping"
        )
    return bool(cells)
