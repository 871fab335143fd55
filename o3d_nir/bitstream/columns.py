"""The plain coder for whatever no model codes: each column as byte planes, through LZMA.

A column is first replaced by whichever suits it: its bits, their differences, or indices into its values.
"""

import lzma
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from o3d_nir.bitstream import wire
from o3d_nir.bitstream.interface import ModelId
from o3d_nir.cloud import Array, bits

MODEL = ModelId("lzma", 1)

_DIFFERENCED, _INDEXED, _PACKED = 1, 2, 4
_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 4, "dict_size": 1 << 22, "lc": 4, "lp": 0, "pb": 0}]
_TRIAL_ROWS = 1 << 14


def encode(columns: Sequence[Array]) -> bytes:
    return b"".join(wire.blob(_encode_column(column)) for column in columns)


def sizes(payload: bytes) -> list[int]:
    """The bytes that each column takes."""
    reader, found = wire.Reader(payload), []
    while reader.remaining:
        found.append(len(reader.blob()))
    return found


@dataclass(frozen=True)
class ColumnsModel:
    """The decoder. Its chunks share nothing."""

    shared: bytes

    def decode(self, payload: bytes, dtypes: Sequence[np.dtype], rows: int) -> list[Array]:
        reader = wire.Reader(payload)
        return [_decode_column(wire.Reader(reader.blob()), dtype, rows) for dtype in dtypes]


def _encode_column(column: Array) -> bytes:
    values, mode, head = bits(column), 0, b""
    if column.itemsize > 1 and len(np.unique(values[:_TRIAL_ROWS])) < min(len(values), _TRIAL_ROWS) // 4:
        palette, indices = np.unique(values, return_inverse=True)
        if (index_type := _index_type(len(palette))).itemsize < column.itemsize:
            mode, head = _INDEXED, wire.uint(len(palette)) + _encode_numbers(palette, 0)
            values = indices.astype(index_type)
    return _encode_numbers(values, mode, head)


def _encode_numbers(values: Array, mode: int, head: bytes = b"") -> bytes:
    trial = values[len(values) // 2 :][:_TRIAL_ROWS] if len(values) > 2 * _TRIAL_ROWS else values
    if len(zlib.compress(_planes(_differences(trial)), 1)) < len(zlib.compress(_planes(trial), 1)):
        values, mode = _differences(values), mode | _DIFFERENCED
    planes = _planes(values)
    packed = lzma.compress(planes, lzma.FORMAT_RAW, filters=_FILTERS)
    if len(packed) < len(planes):
        return wire.uint(mode | _PACKED) + head + wire.blob(packed)
    return wire.uint(mode) + head + planes


def _decode_column(reader: wire.Reader, dtype: np.dtype, rows: int) -> Array:
    mode = reader.uint(7)
    if mode & _INDEXED:
        size = reader.uint(rows, least=1)
        palette = _decode_numbers(reader, reader.uint(7), dtype.itemsize, size)
        indices = _decode_numbers(reader, mode, _index_type(size).itemsize, rows)
        wire.require(indices.max() < size, "an index is outside its list of values")
        return palette[indices].view(dtype)
    return _decode_numbers(reader, mode, dtype.itemsize, rows).view(dtype)


def _decode_numbers(reader: wire.Reader, mode: int, width: int, rows: int) -> Array:
    try:
        unpacker = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_FILTERS)
        planes = (
            unpacker.decompress(reader.blob(), width * rows) if mode & _PACKED else reader.take(width * rows)
        )
    except lzma.LZMAError:
        planes = b""
    wire.require(len(planes) == width * rows, "a field does not unpack")
    values = np.frombuffer(planes, np.uint8).reshape(width, rows).T.copy().view(f"<u{width}").ravel()
    values = values.astype(f"=u{width}", copy=False)
    return np.cumsum(values >> 1 ^ -(values & 1), dtype=values.dtype) if mode & _DIFFERENCED else values


def _index_type(size: int) -> np.dtype:
    return np.min_scalar_type(size - 1)


def _differences(values: Array) -> Array:
    """Zigzagged steps from each value to the next, wrapping in the values' own width."""
    steps = np.diff(values, prepend=values.dtype.type(0))
    return np.asarray(steps << 1 ^ -(steps >> 8 * values.itemsize - 1))


def _planes(values: Array) -> bytes:
    """The lowest byte of every value, then the next, and so on."""
    return values.astype(f"<u{values.itemsize}").view(np.uint8).reshape(-1, values.itemsize).T.tobytes()
