"""NumPy's .npy: an (n, k) or (k, n) array, or a structured one. Pickled objects are never loaded."""

import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO, ClassVar

import numpy as np
from numpy.lib import format as npy

from o3d_nir.cloud import Array, Cloud
from o3d_nir.errors import InputError
from o3d_nir.formats import arrays, columns
from o3d_nir.formats.notes import Notes
from o3d_nir.formats.storage import Cell, Storage, cells_of
from o3d_nir.formats.table import Table, empty

_LONGEST_HEADER = 1 << 19


@dataclass(frozen=True)
class NpyNotes(Notes):
    FORMAT: ClassVar = "npy"
    structured: bool = False
    channels_first: bool = False  # the shape was (k, n)
    columns: list[str] = field(default_factory=list)  # the names that the user gave


NOTES = NpyNotes


def read(path: Path, points_only: bool, given: Sequence[str] | None = None) -> Table:
    sideways, doubt = _orientation(_map(path), given)

    def upright() -> np.memmap:
        return _map(path).T if sideways else _map(path)  # type: ignore[return-value]

    array = upright()
    count, structured = len(array) if array.ndim else 0, bool(array.dtype.names and array.ndim == 1)
    if path.stat().st_size > array.offset + array.nbytes and not points_only:
        raise columns.overlong(count)

    def blocks() -> columns.Blocks:
        for start in range(0, count, columns.BLOCK_ROWS):
            # Mapped anew, because the pages of one lasting map would add up in memory.
            block = np.array(upright()[start : start + columns.BLOCK_ROWS])
            yield list(arrays.from_array(block)[0].values() if structured else block.T)

    if structured:
        fields, spelling = arrays.from_array(np.empty(0, array.dtype))
    else:
        arrays.check_plain(array, upright=True)
        dtypes = [array.dtype] * array.shape[1]
        names = (
            columns.standardize(given)[0]
            if given
            else arrays.guess_names(dtypes, arrays.find_signs(blocks()))
        )
        fields, spelling = empty(names, dtypes), {}
    head = Cloud(
        fields, source=NpyNotes(spelling, structured, sideways, list(fields) if given else []).pack()
    )
    return Table(head, count, blocks, storage=_storage(array, list(fields)), doubt=doubt)


def write(file: BinaryIO, table: Table, name: str) -> None:
    """A plain array if it would be read back with the same names and types, else a structured one."""
    notes, fields = NpyNotes.unpack(table.head.source), columns.unscaled(table.head)
    dtype, *others = {column.dtype for column in fields.values()}
    values = (list(columns.unscaled(piece).values()) for piece in table.preview())
    shape, is_given = (table.rows, len(fields)), notes.columns == list(fields)
    is_plain = not (others or notes.structured) and arrays.is_plain(shape, dtype)
    is_plain = is_plain and (is_given or arrays.would_guess(fields, values))
    if (
        is_plain
        and notes.channels_first
        and (shape[0] != shape[1] if is_given else arrays.may_be_sideways(shape[::-1]))
    ):
        _write_sideways(file, table, dtype.newbyteorder("<"))
        return
    if is_plain and (is_given or not arrays.may_be_sideways(shape)):
        array: Array = np.empty((0, len(fields)), dtype.newbyteorder("<"))
    else:
        spelt = columns.respell(fields, notes.spelling)
        array = np.empty(0, [(key, column.dtype.newbyteorder("<")) for key, column in spelt.items()])
    file.write(_header(array, table.rows))
    for piece in table.pieces():
        columns.write_records(file, list(columns.unscaled(piece).values()))


def _orientation(array: Array, given: Sequence[str] | None) -> tuple[bool, str]:
    """Whether the shape is (k, n), and why that is only a guess if it is."""
    if given and array.dtype.names:
        raise columns.named_already()
    if given and array.ndim == 2:
        if len(given) not in array.shape:
            raise columns.miscounted(given, f"the shape {array.shape}")
        return array.shape[1] != len(given), ""
    if arrays.may_be_sideways(array.shape) and not arrays.is_sideways(array.shape):
        return (
            True,
            f"either axis of its shape {array.shape} may count the points; name the other's with --columns",
        )
    return arrays.is_sideways(array.shape), ""


def _write_sideways(file: BinaryIO, table: Table, dtype: np.dtype) -> None:
    shape = (len(table.head.fields), table.rows)
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    at = file.tell()
    for piece in table.pieces():
        for index, column in enumerate(columns.unscaled(piece).values()):
            file.seek(at + index * table.rows * dtype.itemsize)
            columns.write_records(file, [column])
        at += len(piece) * dtype.itemsize


def _storage(array: np.memmap, names: list[str]) -> Storage:
    if not array.dtype.names:
        planes = () if array.flags.c_contiguous else (1,) * len(names)
        return Storage("binary", array.offset, cells_of(names, [array.dtype] * len(names)), planes)
    cells: list[Cell] = []
    fields, at = iter(names), 0
    for dtype, offset, *_ in (array.dtype.fields[name] for name in array.dtype.names):  # type: ignore[index]
        count = math.prod(dtype.shape)
        cells += [Cell("|u1")] * (offset - at) + list(cells_of(islice(fields, count), [dtype.base] * count))
        at = offset + dtype.itemsize
    return Storage("binary", array.offset, (*cells, *[Cell("|u1")] * (array.itemsize - at)))


def _map(path: Path) -> np.memmap:
    """Mapping checks the header's shape against the file's size, and allocates nothing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return npy.open_memmap(path, "r", max_header_size=_LONGEST_HEADER)  # type: ignore[no-any-return]
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError, RecursionError) as error:
        raise InputError("it is truncated, holds Python objects or is not a .npy file") from error


def _header(empty_array: Array, count: int) -> bytes:
    """NumPy pads a header with spaces so that the length of the first axis can grow in place."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # that wide or non-Latin headers need NumPy 1.17
        np.save(file, empty_array, allow_pickle=False)
    before, _, after = file.getvalue().rpartition(b"'shape': (0")
    return (before + b"'shape': (%d" % count + after)[: file.tell() - 1] + b"\n"
