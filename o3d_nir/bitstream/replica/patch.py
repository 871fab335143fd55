"""How some bytes differ from their prediction."""

import lzma
from compression import zstd
from enum import IntEnum

import numpy as np

from o3d_nir import wire

MOST_BYTES = 1 << 26
"""That a patch gives."""


class _Method(IntEnum):
    PLAIN = 0
    LZMA = 1
    DELTA = 2
    XOR = 3


def between(predicted: bytes, actual: bytes, row_size: int = 0) -> bytes:
    """Empty if the two are equal. With a `row_size`, they are rows of that size."""
    if predicted == actual:
        return b""
    if row_size and len(predicted) == len(actual):
        planes = _xor(predicted, actual).reshape(-1, row_size).T.tobytes()
        return wire.uint(_Method.XOR, len(actual), row_size) + zstd.compress(planes, 9)
    return wire.uint(_Method.DELTA, len(actual)) + _delta(predicted, actual, 9)


def literal(actual: bytes, context: bytes) -> bytes:
    """The smallest patch for bytes that no rows predict. They may repeat parts of `context`."""
    packed = {
        _Method.PLAIN: actual,
        _Method.DELTA: _delta(context, actual, 19 if len(actual) < 1 << 12 else 3),
    }
    if 256 < 20 * len(packed[_Method.DELTA]) > len(actual) // 100:
        packed[_Method.LZMA] = pack_lzma(actual)
    method = min(packed, key=lambda method: len(packed[method]))
    return wire.uint(method, len(actual)) + packed[method]


def pack_lzma(data: bytes) -> bytes:
    """As xz does, without its container."""
    return lzma.compress(data, lzma.FORMAT_RAW, filters=_filters(len(data)))


def apply(patch: bytes, predicted: bytes) -> bytes:
    if not patch:
        return predicted
    reader = wire.Reader(patch)
    method, size = reader.uint(max(_Method)), reader.uint(MOST_BYTES)
    row_size = reader.uint(size, least=1) if method == _Method.XOR else 1
    data = reader.rest()
    try:
        if method == _Method.LZMA:
            data = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_filters(size)).decompress(data, size)
        elif method != _Method.PLAIN:
            prefix = _prefix(predicted) if method == _Method.DELTA else None
            data = zstd.ZstdDecompressor(prefix).decompress(data, size)
    except lzma.LZMAError, zstd.ZstdError:
        data = b""
    wire.require(len(data) == size and not size % row_size, "a patch of its file does not unpack")
    if method != _Method.XOR:
        return data
    wire.require(len(predicted) == size, "a patch of its file does not fit")
    return _xor(predicted, np.frombuffer(data, np.uint8).reshape(row_size, -1).T.tobytes()).tobytes()


def _delta(predicted: bytes, actual: bytes, level: int) -> bytes:
    """zstd, with the prediction as what came before."""
    keys, window = zstd.CompressionParameter, min(max((len(predicted) + len(actual)).bit_length(), 10), 27)
    options = {keys.compression_level: level, keys.window_log: window, keys.content_size_flag: 0}
    options[keys.enable_long_distance_matching] = window > 17
    return zstd.compress(actual, options=options, zstd_dict=_prefix(predicted))  # type: ignore[arg-type]


def _prefix(predicted: bytes) -> tuple[zstd.ZstdDict, int]:
    return zstd.ZstdDict(predicted.rjust(8, b"\0"), is_raw=True).as_prefix


def _filters(size: int) -> list[dict[str, int]]:
    return [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": max(size, 4096)}]


def _xor(first: bytes, second: bytes) -> np.ndarray:
    return np.frombuffer(first, np.uint8) ^ np.frombuffer(second, np.uint8)
