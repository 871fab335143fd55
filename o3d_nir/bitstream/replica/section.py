"""Where a stream keeps its replica."""

import io
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO

from o3d_nir import formats, wire
from o3d_nir.bitstream.boxes import REPLICA, Extension
from o3d_nir.bitstream.container import Section
from o3d_nir.bitstream.replica.files import Original, Replica
from o3d_nir.cloud import Cloud
from o3d_nir.errors import InputError, StreamError
from o3d_nir.formats.table import Table

MOST_VERBATIM_BYTES = 1 << 30


def section_of(originals: Sequence[Original], steps: bytes, columns: Sequence[str] | None = None) -> Section:
    """With no `steps`, they are the stream's appendix.

    With `columns`, even none, it stands for the table too.
    """
    listed = wire.uint(len(originals)) + b"".join(original.to_bytes() for original in originals)
    names = b"" if columns is None else wire.uint(len(columns)) + b"".join(map(wire.text, columns))
    return Section(Extension.REPLICA, REPLICA, names + listed + steps, skippable=columns is None)


def find(sections: Sequence[Section]) -> Section | None:
    return next((s for s in sections if (s.task, s.model) == (Extension.REPLICA, REPLICA)), None)


def read(section: Section, appendix: Callable[[], BinaryIO] = io.BytesIO) -> tuple[Replica, list[str]]:
    """The replica, and any names for its file's columns."""
    reader = wire.Reader(section.shared)
    columns = [reader.text() for _ in range(0 if section.skippable else reader.uint(reader.remaining))]
    originals, steps = [Original.read(reader) for _ in range(reader.uint(2, least=1))], reader.rest()
    return Replica(originals, partial(io.BytesIO, steps) if steps else appendix), columns


def read_table(section: Section, empty: Cloud) -> Cloud:
    """The cloud of a stream that holds its file verbatim. `empty` is what that stream's header declares."""
    replica, columns = read(section)
    sizes = [original.size for original in replica.originals]
    wire.require(sum(sizes) <= MOST_VERBATIM_BYTES, "its file is too large")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as files:
        paths = [Path(folder, f"cloud{replica.originals[0].suffix}")]
        paths += [paths[0].with_suffix(side.suffix) for side in replica.originals[1:]]
        replica.write(Table.of(empty), [files.enter_context(path.open("wb")).write for path in paths])
        files.close()
        try:
            return formats.open_table(paths[0], keeps_rest=True, columns=columns or None).whole()
        except InputError as error:
            raise StreamError(f"the stream is damaged: it holds no cloud ({error.__cause__})") from error
