"""Makes the replica of a file: the steps that give its bytes back from its table."""

import hashlib
import io
import zlib
from collections.abc import Iterator, Sequence
from compression import zstd
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import BinaryIO, NamedTuple

from o3d_nir import wire
from o3d_nir.bitstream.container import Header, Stream
from o3d_nir.bitstream.replica import patch, rows, text_lines
from o3d_nir.bitstream.replica.files import MOST_STEP_CELLS, Original, context_of, storage_bytes, suffix_of
from o3d_nir.bitstream.replica.section import MOST_VERBATIM_BYTES, section_of
from o3d_nir.cloud import AXES, DTYPES, Array, Source
from o3d_nir.errors import InputError
from o3d_nir.files import reporting
from o3d_nir.formats import labels, lzf
from o3d_nir.formats.storage import Storage
from o3d_nir.formats.table import Table

_STEP_CELLS, _LITERAL_BYTES, _CHUNKS_A_STEP = 1 << 18, 1 << 24, 16
_TRIAL_BYTES = 1 << 16
_NO_ROWS = Storage("binary", 0, ())


class _Step(NamedTuple):
    """A step's bytes, and what the decoder makes of them."""

    coded: bytes
    gives: bytes


class _Unrepeatable(Exception):
    """The file's own compressor makes other bytes than ours."""


def write_steps(paths: Sequence[Path], table: Table, steps: BinaryIO) -> list[Original]:
    """Those of a cloud's file, and of its label file if that is among the `paths`."""
    files = dict(zip(paths, (table.storage or _NO_ROWS, labels.storage(paths[0])), strict=False))
    originals = list(map(_original, paths))
    originals[0] = replace(originals[0], beyond=table.beyond)
    try:
        for (one, storage), original in zip(files.items(), originals, strict=True):
            _write_file(one, original, table, storage, steps)
    except _Unrepeatable:
        steps.seek(0)
        steps.truncate()
        return [replace(original, is_repeated=False) for original in originals]
    return originals


def verbatim_stream(
    paths: Sequence[Path], originals: Sequence[Original], columns: Sequence[str], size: int
) -> bytes | None:
    """A stream that is the file as LZMA packs it, if that takes under `size` bytes."""
    if sum(original.size for original in originals) > MOST_VERBATIM_BYTES or not _may_pack_into(paths, size):
        return None
    header, steps = Header(dict.fromkeys(AXES, DTYPES[0]), Source()), io.BytesIO()
    for one, original in zip(paths, originals, strict=True):
        _write_file(one, original, Table.of(header.empty), _NO_ROWS, steps)
    repeated = [replace(original, is_repeated=True) for original in originals]
    data = Stream(header, [section_of(repeated, steps.getvalue(), columns)], []).to_bytes()
    return data if len(data) < size else None


def _may_pack_into(paths: Sequence[Path], size: int) -> bool:
    """LZMA is slow, so zstd looks at the whole, and a sample tells how much better LZMA does."""
    data = b"".join(path.read_bytes() for path in paths)
    keys = zstd.CompressionParameter
    quick = len(
        zstd.compress(data, options={keys.compression_level: 1, keys.enable_long_distance_matching: 1})
    )
    if len(data) <= _TRIAL_BYTES:
        return quick < 4 * size
    is_packed = min(quick, len(data)) > 0.97 * len(data) > size and paths[0].suffix.lower() == ".laz"
    if is_packed or quick > 4 * size or quick > 3 * size > len(data) / 20:
        return False
    trial = b"".join(data[len(data) * part // 5 :][: _TRIAL_BYTES // 4] for part in range(1, 5))
    likely = quick * len(patch.pack_lzma(trial)) / len(zstd.compress(trial, 1))
    # The more there is to pack, the less a sample knows.
    return likely < size * (1.01 + 0.4 * max(1 - likely / len(data), 0) ** 2)


def _original(path: Path) -> Original:
    with reporting("read", path), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
        return Original(suffix_of(path.name), file.tell(), digest)


def _write_file(path: Path, original: Original, table: Table, storage: Storage, steps: BinaryIO) -> None:
    """What the steps give is hashed, as a check."""
    digest = hashlib.sha256()
    steps.write(wire.blob(storage_bytes(storage, table.head)))
    with path.open("rb") as file:
        for step in _Maker(file, table, storage).steps(original.size):
            steps.write(wire.blob(step.coded))
            digest.update(step.gives)
    if digest.digest() != original.sha256:
        raise InputError(f"cannot read {path}: it changed while it was being read")


@dataclass
class _Maker:
    """Each method takes the bytes of its steps from `file`, at its place."""

    file: BinaryIO
    table: Table
    storage: Storage
    setting: bytes = b""

    def steps(self, size: int) -> Iterator[_Step]:
        yield from self._literals(self.storage.start)
        if self.storage.cells and self.table.rows:
            make = {"binary": self._binary, "text": self._text, "lzf": self._lzf, "laz": self._laz}
            for source in rows.passes(self.table, self.storage):
                yield from make[self.storage.encoding](source)
        yield from self._literals(size)

    def _literals(self, end: int) -> Iterator[_Step]:
        context = context_of(self.table.head)
        while data := self.file.read(max(min(end - self.file.tell(), _LITERAL_BYTES), 0)):
            coded = patch.literal(data, context)
            yield _Step(wire.uint(0) + coded, patch.apply(coded, context))

    def _step(
        self, counts: Sequence[int], predicted: bytes, coded: bytes, setting: bytes = b"", check: bytes = b""
    ) -> _Step:
        changed, self.setting = setting if setting != self.setting else b"", setting
        return _Step(
            wire.uint(len(counts), *counts) + wire.blob(changed) + check + coded,
            patch.apply(coded, predicted),
        )

    def _blocks(self, source: rows.CellReader) -> Iterator[list[Array]]:
        while source.left:
            yield source.take(min(source.left, max(_STEP_CELLS // len(source.cells), 1)))

    def _binary(self, source: rows.CellReader) -> Iterator[_Step]:
        for values in self._blocks(source):
            predicted = rows.predict(self.storage, values, source.cells, (), b"")
            coded = patch.between(predicted, self.file.read(len(predicted)), rows.row_size(source.cells))
            yield self._step([len(values[0])], predicted, coded)

    def _lzf(self, source: rows.CellReader) -> Iterator[_Step]:
        counts, start = [source.left], self.file.tell()
        if source.left * len(source.cells) > MOST_STEP_CELLS:
            raise _Unrepeatable
        values = source.take(source.left)
        for setting in map(wire.uint, range(len(lzf.VARIANTS))):
            predicted = rows.predict(self.storage, values, source.cells, counts, setting)
            self.file.seek(start)
            if self.file.read(len(predicted)) == predicted:
                yield self._step(counts, predicted, b"", setting)
                return
        raise _Unrepeatable

    def _laz(self, source: rows.CellReader) -> Iterator[_Step]:
        for chunks in batched(self.storage.chunks, _CHUNKS_A_STEP, strict=False):
            counts, actual = [count for count, _ in chunks], self.file.read(sum(size for _, size in chunks))
            if sum(counts) * len(source.cells) > MOST_STEP_CELLS:
                raise _Unrepeatable
            predicted = rows.predict(self.storage, source.take(sum(counts)), source.cells, counts, b"")
            if predicted != actual and len(actual) > patch.MOST_BYTES:
                raise _Unrepeatable
            if len(coded := patch.between(predicted, actual)) > len(actual) / 200 + 256:
                raise _Unrepeatable
            yield self._step(counts, predicted, coded, check=zlib.crc32(predicted).to_bytes(4, "little"))

    def _text(self, source: rows.CellReader) -> Iterator[_Step]:
        setting, misses = b"", 0
        for values in self._blocks(source):
            if not setting:
                yield from self._literals(self._first_row(values))
                setting = self._infer(values, self._peek(1 << 16).splitlines(keepends=True))
            predicted = rows.predict(self.storage, values, source.cells, (), setting)
            if (actual := self._peek(len(predicted))) != predicted:
                actual, misses = self._lines_of(predicted, len(values[0])), misses + 1
                # The first lines may not show a style, but a file of irregular lines need not be studied
                # again and again.
                if (
                    misses & misses - 1 == 0
                    and (better := self._infer(values, actual.splitlines(keepends=True))) != setting
                ):
                    setting, predicted = better, rows.predict(self.storage, values, source.cells, (), better)
            self.file.seek(len(actual), io.SEEK_CUR)
            if actual:
                yield self._step([len(values[0])], predicted, patch.between(predicted, actual), setting)

    def _infer(self, values: Sequence[Array], lines: list[bytes]) -> bytes:
        own = [lines[number] for number in text_lines.row_lines(lines)]
        return text_lines.infer(own, values, self.storage.decimal_comma).to_bytes()

    def _first_row(self, values: Sequence[Array]) -> int:
        """Where it starts, if that is near."""
        at = start = self.file.tell()
        for line in self._peek(1 << 20).splitlines(keepends=True)[:20_000]:
            if text_lines.holds_row(line, values, self.storage.decimal_comma):
                return at + 3 * line.startswith(b"\xef\xbb\xbf")
            at += len(line)
        return start

    def _lines_of(self, predicted: bytes, count: int) -> bytes:
        """The next `count` rows' lines, with whatever lies among them. A wrong end would only cost bytes."""
        lines = self._peek(min(3 * len(predicted) + (1 << 20), patch.MOST_BYTES)).splitlines(keepends=True)
        own, last = (
            text_lines.row_lines(lines[: 2 * count + 1000])[count - 1 :],
            predicted.splitlines(keepends=True)[-1],
        )
        end = next((number for number in own[:100] if lines[number] == last), own[0] if own else len(lines))
        return b"".join(lines[: end + 1])

    def _peek(self, count: int) -> bytes:
        data = self.file.read(count)
        self.file.seek(-len(data), io.SEEK_CUR)
        return data
