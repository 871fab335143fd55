"""Compresses LAS rows again, in the chunks that a LAZ file had."""

import io
import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise

import lazrs

from o3d_nir import wire

_CHUNK_SIZE_AT, _VARIABLE, _POINTER = 12, b"\xff" * 4, 8


def compress_chunks(laszip: bytes, records: bytes, counts: Sequence[int]) -> bytes:
    """The chunks of `counts` rows, without their table. Empty if lazrs cannot make such chunks."""
    file, view = io.BytesIO(), memoryview(records)
    try:
        settings = lazrs.LazVlr(laszip[:_CHUNK_SIZE_AT] + _VARIABLE + laszip[_CHUNK_SIZE_AT + 4 :])
        size = settings.item_size()
        wire.require(size * sum(counts) == len(records), "its LASzip record does not describe its rows")
        compressor = lazrs.ParLasZipCompressor(file, settings)
        ends = pairwise(accumulate(counts, initial=0))
        compressor.compress_chunks([bytes(view[start * size : end * size]) for start, end in ends])
        compressor.done()
    except BaseException as error:
        # A Rust panic is a BaseException of a class that cannot be imported.
        if isinstance(error, lazrs.LazrsError) or type(error).__name__ == "PanicException":
            return b""
        raise
    data = file.getvalue()
    return data[_POINTER : struct.unpack_from("<q", data)[0]]
