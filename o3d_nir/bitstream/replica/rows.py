"""The bytes that some rows are predicted to have in their file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Annotated, Self

import msgspec
import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array, bits
from o3d_nir.formats import lzf
from o3d_nir.formats.spelling import Style, spell
from o3d_nir.formats.storage import Cell, Storage
from o3d_nir.formats.table import Table

SWAPS = (
    (b".", b","),
    *((b"e" + sign, b"e" + sign + b"0") for sign in (b"+", b"-")),
    (b"e", b"E"),
    *((b"nan", spelt) for spelt in (b"NaN", b"NAN", b"NA", b"")),
    (b"inf", b"Inf"),
)
LONGEST_GAP = 64


@dataclass(frozen=True)
class TextLine:
    """A row as text: a gap before each cell and one after the last. Then each of `swaps` is replaced."""

    styles: tuple[Style, ...]
    gaps: tuple[Annotated[bytes, msgspec.Meta(max_length=LONGEST_GAP)], ...]
    swaps: frozenset[Annotated[int, msgspec.Meta(ge=0, lt=len(SWAPS))]] = frozenset()

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode((self.styles, self.gaps, sorted(self.swaps)))

    @classmethod
    def from_bytes(cls, data: bytes, cells: int) -> Self:
        try:
            named = dict(zip(("styles", "gaps", "swaps"), msgspec.msgpack.decode(data), strict=True))
            line = msgspec.convert(named, cls)
        except ValueError, TypeError, RecursionError, msgspec.MsgspecError:
            line = cls((), ())
        wire.require(len(line.styles) == len(line.gaps) - 1 == cells, "the lines of its file make no sense")
        return line

    def spell(self, values: Sequence[Array]) -> bytes:
        text = spell(values, self.styles, self.gaps)
        for swap in sorted(self.swaps):
            text = text.replace(*SWAPS[swap])
        return text


class CellReader:
    """Gives the values of some cells, any number of rows at a time."""

    def __init__(self, table: Table, cells: Sequence[Cell]) -> None:
        self.cells, self.left = cells, table.rows
        self._table, self._blocks = table, iter(table.blocks())
        self._places = {name: place for place, name in enumerate(table.head.fields)}
        self._held: Sequence[Array] = [np.empty(0)]

    def take(self, count: int) -> list[Array]:
        """One array a cell, in the machine's byte order."""
        wire.require(count <= self.left, "its file has more rows than its table")
        self.left -= count
        names, parts, wanted = {name for cell in self.cells for name, _ in cell.fields}, [], count
        while wanted:
            while not len(self._held[0]):
                self._held = next(self._blocks)
            parts.append({name: self._held[self._places[name]][:wanted] for name in names})
            wanted, self._held = max(wanted - len(self._held[0]), 0), [part[wanted:] for part in self._held]
        head = self._table.head
        fields = {
            name: np.concatenate([part[name] for part in parts], dtype=head[name].dtype, casting="unsafe")
            for name in names
        }
        return [_value(cell, fields, count) for cell in self.cells]


def passes(table: Table, storage: Storage) -> Iterator[CellReader]:
    """A file of planes goes through the table once for each. LZF has all its planes in one step."""
    if storage.encoding != "binary" or not storage.planes:
        yield CellReader(table, storage.cells)
        return
    table.keep()
    yield from (CellReader(table, storage.cells[plane]) for plane in _planes(storage))


def predict(
    storage: Storage, rows: Sequence[Array], cells: Sequence[Cell], counts: Sequence[int], setting: bytes
) -> bytes:
    """`rows` is the values of `cells`. `setting` is a `TextLine`, or the number of a variant of LZF."""
    if storage.encoding == "text":
        return TextLine.from_bytes(setting, len(cells)).spell(rows)
    if storage.encoding == "lzf":
        raw = b"".join(_records(rows[plane], cells[plane]) for plane in _planes(storage))
        return lzf.compress(raw, lzf.VARIANTS[wire.Reader(setting).uint(len(lzf.VARIANTS) - 1)])
    if storage.encoding == "laz":
        from o3d_nir.bitstream.replica.chunks import compress_chunks

        return compress_chunks(storage.laszip, _records(rows, cells), counts)
    return _records(rows, cells)


def row_size(cells: Sequence[Cell]) -> int:
    return sum(np.dtype(cell.dtype).itemsize for cell in cells)


def _planes(storage: Storage) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(storage.planes, initial=0))]


def _value(cell: Cell, fields: dict[str, Array], count: int) -> Array:
    dtype = np.dtype(cell.dtype).newbyteorder("=")
    if len(cell.fields) == 1:
        with np.errstate(all="ignore"):
            return fields[cell.fields[0][0]].astype(dtype, copy=False)
    packed = np.full(count, cell.constant, f"u{dtype.itemsize}")
    for name, shift in cell.fields:
        packed |= bits(fields[name]).astype(packed.dtype) << shift
    return packed.view(dtype)


def _records(values: Sequence[Array], cells: Sequence[Cell]) -> bytes:
    return np.rec.fromarrays(values, np.dtype([("", cell.dtype) for cell in cells])).tobytes()  # type: ignore[call-overload]
