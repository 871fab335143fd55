"""Lists of integers, or whole rows, through LZMA, which finds the long repeats that prediction does not."""

import lzma
import zlib
from collections.abc import Sequence

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array

_PACKED, _DIFFERENCED, _WIDTH = 1, 2, 4
_LZMA2 = {"id": lzma.FILTER_LZMA2, "dict_size": 1 << 22}
_FILTERS = [_LZMA2 | {"preset": 4, "lc": 4, "lp": 0, "pb": 0}]
_TRIAL = 1 << 12


def pack(numbers: Array) -> bytes:
    """Any int64. Their count is not stored."""
    mode = _DIFFERENCED * (_quick_size(_differences(numbers)) < _quick_size(numbers))
    planes = _planes(_differences(numbers) if mode else numbers)
    mode |= _WIDTH * len(planes)
    packed = lzma.compress(planes.tobytes(), lzma.FORMAT_RAW, filters=_FILTERS) if planes.size > 16 else b""
    if 0 < len(packed) < planes.size - 3:
        return wire.uint(mode | _PACKED) + wire.blob(packed)
    return wire.uint(mode) + planes.tobytes()


def rough_size(numbers: Array) -> float:
    """About the length of `pack`'s result, from a sample. It misses repeats that lie far apart."""
    share = min(_TRIAL / max(len(numbers), 1), 1)
    return min(_quick_size(numbers), _quick_size(_differences(_sample(numbers)))) / share


def unpack(reader: wire.Reader, count: int) -> Array:
    mode = reader.uint(9 * _WIDTH - 1)
    width = mode // _WIDTH
    planes = _inflate(reader.blob(), width * count) if mode & _PACKED else reader.take(width * count)
    words = np.zeros((count, 8), np.uint8)
    words[:, :width] = np.frombuffer(planes, np.uint8).reshape(width, count).T
    values = words.view("<i8").ravel().astype(np.int64, copy=False)
    return np.cumsum(unfolded(values)) if mode & _DIFFERENCED else values


def folded(numbers: Array) -> Array:
    """int64 zigzagged, as in `wire.sint`, so that small negative ones take few bytes."""
    return np.asarray(numbers << 1 ^ numbers >> 63)


def unfolded(numbers: Array) -> Array:
    return np.asarray((numbers.view(np.uint64) >> 1).view(np.int64) ^ -(numbers & 1))


def pack_rows(rows: Array) -> bytes:
    """Rising row numbers, as the gaps between them."""
    return pack(np.diff(rows, prepend=0))


def unpack_rows(reader: wire.Reader, count: int, rows: int) -> Array:
    """Some of a chunk's `rows`, in rising order, from the gaps between them."""
    gaps = unpack(reader, count)
    within = ((gaps >= 0) & (gaps < rows)).all() and gaps.sum() < rows
    wire.require(within and gaps[1:].all(), "a stray value has no row of its own")
    return np.cumsum(gaps)


def pack_records(columns: Sequence[Array], preset: int) -> bytes:
    """Whole rows, as a binary file holds them, for a table whose rows recur."""
    records = np.rec.fromarrays(list(columns), _record([column.dtype for column in columns]))
    return lzma.compress(records.tobytes(), lzma.FORMAT_RAW, filters=[_LZMA2 | {"preset": preset}])


def unpack_records(data: bytes, dtypes: Sequence[np.dtype], rows: int) -> list[Array]:
    record = _record(dtypes)
    records = np.frombuffer(_inflate(data, record.itemsize * rows), record)
    return [records[str(k)].astype(dtype) for k, dtype in enumerate(dtypes)]


def _record(dtypes: Sequence[np.dtype]) -> np.dtype:
    return np.dtype([(str(k), dtype.newbyteorder("<")) for k, dtype in enumerate(dtypes)])


def _inflate(data: bytes, size: int) -> bytes:
    try:
        inflated = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[_LZMA2]).decompress(data, size)
    except lzma.LZMAError:
        inflated = b""
    wire.require(len(inflated) == size, "some of its numbers do not unpack")
    return inflated


def _sample(numbers: Array) -> Array:
    return numbers[max(len(numbers) - _TRIAL, 0) // 2 :][:_TRIAL]


def _quick_size(numbers: Array) -> int:
    return len(zlib.compress(_planes(_sample(numbers)).tobytes(), 1, wbits=-15))


def _differences(numbers: Array) -> Array:
    """Zigzagged steps from each number to the next."""
    return folded(np.diff(numbers, prepend=0))


def _planes(numbers: Array) -> Array:
    """(width, n) uint8: the lowest byte of every number, then the next, up to the last that any needs."""
    width = (int(numbers.view(np.uint64).max(initial=0)).bit_length() + 7) // 8
    return numbers.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width].T
