"""The order of a shuffled cloud whose tiles are regions of space: for each row, the tile that holds it.

Each tile keeps its own rows in order, so taking the next row of each named tile gives the table back.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.container import Chunk, checksum
from o3d_nir.cloud import Array, Cloud

_NUMBER = np.dtype("<u4")


def encode(numbers: Array) -> Chunk:
    """A run of tile numbers, as byte planes up to the highest that is used."""
    numbers = numbers.astype(_NUMBER)
    planes = (
        numbers.view(np.uint8).reshape(-1, 4).T[: max(int(numbers.max()).bit_length() + 7 >> 3, 1)].tobytes()
    )
    # In a truly random order, every match that DEFLATE finds costs more than it saves.
    packers = (zlib.compressobj(1, wbits=-15, strategy=kind) for kind in (zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE))
    packed = min((packer.compress(planes) + packer.flush() for packer in packers), key=len)
    return Chunk(len(numbers), None, [packed], checksum([numbers]))


def decode(chunk: Chunk) -> Array:
    try:
        planes = zlib.decompressobj(-15).decompress(chunk.body, 4 * chunk.rows)
    except zlib.error:
        planes = b""
    numbers = (
        np.frombuffer(planes.ljust(4 * chunk.rows, b"\0"), np.uint8).reshape(4, -1).T.copy().view(_NUMBER)
    )
    wire.require(bool(planes) and checksum([numbers]) == chunk.digest, "its weave does not unpack")
    return numbers.ravel()


@dataclass(frozen=True)
class Loom:
    """Holds decoded tiles like `head` in the file `spool`. `sizes` are their rows."""

    head: Cloud
    sizes: Sequence[int]
    spool: BinaryIO

    def weave(self, tiles: Iterable[Cloud], chunks: Iterable[Chunk]) -> Iterator[Cloud]:
        """The table, a piece for each of the weave's `chunks`."""
        record = np.dtype([("", dtype) for _, dtype in self.head.dtypes])
        for tile in tiles:
            self.spool.write(np.rec.fromarrays(list(tile.fields.values()), record).tobytes())
        ends = np.cumsum(self.sizes)
        starts = ends - self.sizes
        for numbers in map(decode, chunks):
            wire.require(numbers.max() < len(ends), "its weave names a tile that it lacks")
            counts = np.bincount(numbers, minlength=len(ends))
            wire.require(bool(np.all(starts + counts <= ends)), "its weave takes more rows than a tile has")
            taken = []
            for number in np.flatnonzero(counts):
                self.spool.seek(starts[number] * record.itemsize)
                taken.append(self.spool.read(counts[number] * record.itemsize))
            rows = np.empty(len(numbers), record)
            rows[np.argsort(numbers, kind="stable")] = np.frombuffer(b"".join(taken), record)
            starts += counts
            yield self.head.with_fields({name: rows[f"f{i}"] for i, name in enumerate(self.head.fields)})
