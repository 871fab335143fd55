"""A replica's bytes, and the files that they give."""

import hashlib
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, BinaryIO, Self, get_args

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.replica import patch
from o3d_nir.cloud import DTYPES, Cloud
from o3d_nir.errors import StreamError
from o3d_nir.formats.columns import MOST_COLUMNS
from o3d_nir.formats.storage import Cell, Encoding, Storage
from o3d_nir.formats.table import Table

if TYPE_CHECKING:
    from o3d_nir.bitstream.replica.rows import CellReader

MOST_STEP_CELLS = 1 << 29

_ENCODINGS = get_args(Encoding)


class BytesDiffer(StreamError):
    """The rows are sound, but the installed lazrs compresses them otherwise than the encoder's did."""


@dataclass(frozen=True)
class Original:
    """A file that was encoded.

    It `is_repeated` unless its compressor could not be. `beyond` is its table's.
    """

    suffix: str
    size: int
    sha256: bytes
    is_repeated: bool = True
    beyond: str = ""

    def to_bytes(self) -> bytes:
        return (
            wire.text(self.suffix)
            + wire.uint(2 * self.size + self.is_repeated)
            + self.sha256
            + wire.text(self.beyond)
        )

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        suffix, (size, is_repeated) = reader.text(), divmod(reader.uint(), 2)
        wire.require(suffix.replace(".", "").isalnum() and suffix[0] == ".", "its file has no suffix")
        return cls(suffix, size, reader.take(32), bool(is_repeated), reader.text())


@dataclass(frozen=True)
class Replica:
    """The `originals` are a cloud's file and any label file. `steps` opens theirs, at the first."""

    originals: Sequence[Original]
    steps: Callable[[], BinaryIO]

    def fits(self, name: str) -> bool:
        """Whether a file of this name should get these bytes."""
        return self.originals[0].is_repeated and suffix_of(name) == self.originals[0].suffix

    def write(self, table: Table, outputs: Sequence[Callable[[bytes], object]]) -> None:
        """Give each original's bytes to its output, and check them."""
        file = self.steps()
        if len(self.originals) > 1:
            table.keep()
        for original, output in zip(self.originals, outputs, strict=True):
            player, digest, size = Player(table, read_step(file)), hashlib.sha256(), 0
            while size < original.size:
                data = player.play(read_step(file))
                wire.require(data, "its file has an empty step")
                output(data)
                digest.update(data)
                size += len(data)
            wire.require(digest.digest() == original.sha256, "its file comes back with another SHA-256")


@dataclass(frozen=True)
class KeptReplica:
    """A replica in memory, with the `digest` of the table that it belongs to."""

    replica: Replica
    digest: tuple[object, ...]

    @classmethod
    def of(cls, replica: Replica, cloud: Cloud) -> Self:
        steps = b"".join(iter(partial(replica.steps().read, 1 << 24), b""))
        return cls(Replica(replica.originals, partial(io.BytesIO, steps)), cls._digest(cloud))

    def is_of(self, cloud: Cloud) -> bool:
        return self.digest == self._digest(cloud)

    @staticmethod
    def _digest(cloud: Cloud) -> tuple[object, ...]:
        return (
            cloud.dtypes,
            cloud.scaling,
            cloud.source.data,
            [zlib.crc32(column.data) for column in cloud.fields.values()],
        )


class Player:
    """Turns the steps of one file into its bytes. The first step is `storage_bytes`."""

    def __init__(self, table: Table, first: bytes) -> None:
        self._table, self.storage = table, _read_storage(wire.Reader(first), table.head)
        self._passes: Iterator[CellReader] | None = None
        self._rows: CellReader | None = None
        self._setting = b""

    def play(self, step: bytes) -> bytes:
        reader = wire.Reader(step)
        counts = [reader.uint(least=1) for _ in range(reader.uint(reader.remaining))]
        if not counts:
            return patch.apply(reader.rest(), context_of(self._table.head))
        from o3d_nir.bitstream.replica import rows  # a file without rows is read without numba

        self._passes = self._passes or rows.passes(self._table, self.storage)
        if not (self._rows and self._rows.left):
            self._rows = wire.present(next(self._passes, None), "its file has more rows than its table")
        cells, self._setting = self._rows.cells, reader.blob() or self._setting
        wire.require(cells and sum(counts) * len(cells) <= MOST_STEP_CELLS, "a step of its file is too large")
        predicted = rows.predict(self.storage, self._rows.take(sum(counts)), cells, counts, self._setting)
        if self.storage.encoding == "laz" and reader.take(4) != zlib.crc32(predicted).to_bytes(4, "little"):
            raise BytesDiffer("the installed lazrs does not repeat the original's compressed bytes")
        return patch.apply(reader.rest(), predicted)


def suffix_of(name: str) -> str:
    """In lower case. That of nuScenes counts whole."""
    return ".pcd.bin" if name.lower().endswith(".pcd.bin") else PurePath(name).suffix.lower()


def context_of(head: Cloud) -> bytes:
    """What the stream holds already, and a file's header may repeat."""
    return " ".join(head.fields).encode("utf-8", "surrogateescape") + head.source.data


def storage_bytes(storage: Storage, head: Cloud) -> bytes:
    places = {name: place for place, name in enumerate(head.fields)}
    out = [wire.uint(_ENCODINGS.index(storage.encoding), len(storage.cells))]
    last = 0
    for cell in storage.cells:
        dtype = np.dtype(cell.dtype)
        kind = 2 * DTYPES.index(dtype.newbyteorder("=")) + cell.dtype.startswith(">")
        out.append(wire.uint(kind, len(cell.fields), *[cell.constant] * (len(cell.fields) != 1)))
        for name, shift in cell.fields:
            out.append(wire.sint(places[name] - last) + wire.uint(shift))
            last = places[name]
    out += [wire.uint(len(storage.planes), *storage.planes), storage.laszip]
    return zlib.compress(b"".join(out), 9, wbits=-15)


def read_step(file: BinaryIO) -> bytes:
    start = file.tell()
    reader = wire.Reader(file.read(10))
    size = reader.uint(2 * patch.MOST_BYTES)
    file.seek(start + reader.position)
    return wire.Reader(file.read(size)).take(size)


def _read_storage(packed: wire.Reader, head: Cloud) -> Storage:
    reader, names, last = wire.Reader(wire.inflate(packed.rest(), 1 << 20)), list(head.fields), 0
    encoding, cells = _ENCODINGS[reader.uint(len(_ENCODINGS) - 1)], []
    for _ in range(reader.uint(4 * MOST_COLUMNS)):
        kind, is_big = divmod(reader.uint(2 * len(DTYPES) - 1), 2)
        dtype, count = DTYPES[kind].newbyteorder(">" if is_big else "<"), reader.uint(64)
        constant, fields = reader.uint(256**dtype.itemsize - 1) if count != 1 else 0, []
        for _ in range(count):
            last += reader.sint()
            wire.require(0 <= last < len(names), "its file has a field that its table lacks")
            fields.append((names[last], reader.uint(8 * dtype.itemsize - 1)))
        cells.append(Cell(dtype.str, tuple(fields), constant))
    planes = tuple(reader.uint(least=1) for _ in range(reader.uint(len(cells))))
    wire.require(sum(planes) == len(cells) or not (planes or encoding == "lzf"), "its planes miss cells")
    return Storage(encoding, 0, tuple(cells), planes, laszip=reader.rest())
