"""LAZ's compressed points, through lazrs, which trusts the sizes in a file and so is guarded here."""

import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import lazrs
import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.errors import InputError
from o3d_nir.formats.columns import overlong, truncated
from o3d_nir.formats.las_header import LASZIP, Envelope

Chunk = tuple[int, int]  # its rows and bytes

_CHUNKS_AT_ONCE = 16
POINTER = 8  # bytes before the first chunk, which say where the chunk table is
_SPARE = 4  # bytes with which an arithmetic coder may close a chunk
_ITEMS_AT = 32  # in the LASzip record, after the compressor's settings
_LAYERED = 3
_WAVEPACKET13 = 9
# In a layered chunk, the number of layers of each type of item; extra bytes have one each.
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}


def settings(point_format: int, extra_bytes: int) -> bytes:
    """The LASzip record for such rows."""
    record = bytes(lazrs.LazVlr.new_for_compression(point_format, extra_bytes).record_data())
    # lazrs calls its wave packets version 2. They are coded as in version 1, the only one that LASzip knows.
    items = struct.iter_unpack("<3H", record[_ITEMS_AT + 2 :])
    return record[: _ITEMS_AT + 2] + b"".join(
        struct.pack("<3H", kind, size, 1 if kind == _WAVEPACKET13 else version)
        for kind, size, version in items
    )


def rows_at_once(record: bytes) -> int:
    return int(_CHUNKS_AT_ONCE * lazrs.LazVlr(record).chunk_size())


def compress(file: BinaryIO, record: bytes, blocks: Iterable[Array]) -> None:
    """Each block but the last has `rows_at_once` rows.

    lazrs is kept from the file, because it would report a full disk or Ctrl-C as an error of its own.
    """
    parsed, start, chunks = lazrs.LazVlr(record), file.tell(), []
    file.write(bytes(POINTER))
    for block in filter(len, blocks):
        data = bytes(lazrs.compress_points(parsed, block.view(np.uint8), True))
        chunks += lazrs.read_chunk_table(io.BytesIO(data), parsed)
        file.write(data[POINTER : int.from_bytes(data[:POINTER], "little")])
    table, table_at = io.BytesIO(), file.tell()
    lazrs.write_chunk_table(table, chunks, parsed)
    file.write(table.getvalue())
    file.seek(start)
    file.write(table_at.to_bytes(POINTER, "little"))


def find_chunks(file: BinaryIO, envelope: Envelope, expected: bytes) -> tuple[bytes, list[Chunk]]:
    """The LASzip record and the chunks of `file`, at its points. `expected` is the header's `settings`."""
    record = envelope.find(LASZIP)
    if not record or _items(record.data) != _items(expected):
        raise InputError("its LASzip record is missing, or does not describe the rows that its header does")
    if record.data[:2] != expected[:2]:
        raise InputError("it uses an obsolete LAZ compressor; save it again with laszip or PDAL")
    with _translating():
        start, chunks = file.tell(), _chunks(file, lazrs.LazVlr(record.data), envelope.count)
        file.seek(start + POINTER + sum(size for _, size in chunks[:-1]))
        if record.data[0] != _LAYERED and _has_more(file.read(chunks[-1][1]), chunks[-1][0], record.data):
            raise overlong(envelope.count, droppable=False)
    return record.data, chunks


def decompress(file: BinaryIO, record: bytes, chunks: Sequence[Chunk], dtype: np.dtype) -> Iterator[Array]:
    """The rows in blocks, from `file` at its points."""
    file.seek(POINTER, io.SEEK_CUR)
    for first in range(0, len(chunks), _CHUNKS_AT_ONCE):
        group = chunks[first : first + _CHUNKS_AT_ONCE]
        data = [file.read(size) for _, size in group]
        with _translating():
            if record[0] == _LAYERED:
                for (count, _), chunk in zip(group, data, strict=True):
                    _check_layers(chunk, count, _items(record))
            block = np.zeros(sum(count for count, _ in group), dtype)
            lazrs.decompress_points_with_chunk_table(b"".join(data), record, block.view(np.uint8), group)
        yield block


def _items(record: bytes) -> list[tuple[int, int]]:
    """The type and size of each part of a row."""
    items = record[_ITEMS_AT + 2 :]
    return [(kind, size) for kind, size, _ in struct.iter_unpack("<3H", items[: len(items) // 6 * 6])]


def _chunks(file: BinaryIO, record: lazrs.LazVlr, count: int) -> list[Chunk]:
    start, size = file.tell(), file.seek(0, io.SEEK_END)

    def number(at: int, width: int) -> int:
        if not start <= at <= size - width:
            raise InputError("its compressed points end early; it is truncated")
        file.seek(at)
        return int.from_bytes(file.read(width), "little", signed=True)

    table_at = number(start, POINTER)
    if table_at == -1:  # a writer that could not seek put it at the end
        table_at = number(size - POINTER, POINTER)
    if not 0 <= number(table_at + 4, 4) <= (table_at - start) // 8:
        raise ValueError("more chunks than bytes")
    file.seek(start)
    chunks = [chunk for chunk in lazrs.read_chunk_table(file, record) if chunk[0]]
    room = sum(rows for rows, _ in chunks)
    if count > room:
        raise truncated(count, room)
    last = chunks[-1][0] - (room - count)
    if last <= 0 or (record.uses_variable_size_chunks() and count < room):
        raise overlong(count, droppable=False)
    if sum(length for _, length in chunks) > table_at - start:
        raise ValueError("chunks longer than the file")
    return [*chunks[:-1], (last, chunks[-1][1])]


def _has_more(chunk: bytes, count: int, record: bytes) -> bool:
    """Whether `count` rows leave a chunk's end unread. Only layered chunks say how many rows they hold."""
    rows, cut = np.zeros(count * lazrs.LazVlr(record).item_size(), np.uint8), chunk[:-_SPARE]
    try:
        lazrs.decompress_points_with_chunk_table(cut, record, rows, [(count, len(cut))])
    except lazrs.LazrsError:
        return False
    return True


def _check_layers(chunk: bytes, count: int, items: list[tuple[int, int]]) -> None:
    """A layered chunk is one raw row, the number of rows, each layer's size, and the layers."""
    layers = sum(_LAYERS.get(kind, size) for kind, size in items)
    rows, *sizes = np.frombuffer(chunk, "<u4", 1 + layers, sum(size for _, size in items)).tolist()
    if rows != count or sum(sizes) > len(chunk):
        raise ValueError("a chunk contradicts the chunk table")


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        # A Rust panic is a BaseException of a class that cannot be imported.
        if (
            isinstance(error, lazrs.LazrsError | ValueError | MemoryError)
            or type(error).__name__ == "PanicException"
        ):
            raise InputError(
                "its compressed points are damaged, or fewer than its header promises"
            ) from error
        raise
