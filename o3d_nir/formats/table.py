"""A cloud that is taken a piece at a time, so that it need not fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import BinaryIO, Self

import numpy as np

from o3d_nir.cloud import Array, Cloud, Source
from o3d_nir.errors import InputError, UsageError
from o3d_nir.formats.columns import BLOCK_ROWS, Blocks, read_records, write_records
from o3d_nir.formats.storage import Storage


@dataclass(frozen=True)
class Table:
    """`head` has no rows, and the whole cloud's fields, scaling and source.

    Each call of `blocks` starts again at the first row. A block is one array a field, of any length, and of
    any type that holds the same values.

    A table that is read from a file has that file's `storage`, unless its rows differ in length. `beyond`
    names what else the file holds that neither the fields nor the source keep, such as "12 face".
    `doubt` says why the fields are only a guess, and how to settle it.
    """

    head: Cloud
    rows: int
    blocks: Callable[[], Blocks]
    keep: Callable[[], None] = lambda: None  # makes a second pass possible
    storage: Storage | None = None
    beyond: str = ""
    doubt: str = ""

    @classmethod
    def of(cls, cloud: Cloud) -> Self:
        return cls(cloud.take(np.arange(0)), len(cloud), lambda: [list(cloud.fields.values())])

    @classmethod
    def passing(cls, pieces: Iterable[Cloud], rows: int | None, spool: BinaryIO) -> Self:
        """The table of pieces that come only once. They wait in `spool` if they are needed twice."""
        stream = _Stream(iter(pieces), spool)
        if rows is None:
            stream.keep()
        return cls(stream.head, stream.kept if rows is None else rows, stream.blocks, stream.keep)

    def pieces(self, rows: int = BLOCK_ROWS) -> Iterator[Cloud]:
        """Clouds of that many rows, then one of the rest. An empty table gives one empty cloud."""
        if rows < 1:
            raise UsageError(f"a piece needs at least one row, not {rows}")
        dtypes = [dtype for _, dtype in self.head.dtypes]
        for block in recut(self.blocks(), dtypes, self.rows, rows):
            yield self.head.with_fields(dict(zip(self.head.fields, block, strict=True)))

    def preview(self) -> Iterator[Cloud]:
        """The pieces, for a writer that must see the values before the pass in which it writes them."""
        self.keep()
        yield from self.pieces()

    def map(self, change: Callable[[Cloud], Cloud]) -> Self:
        """The table whose head and pieces have each gone through `change`, which keeps their rows."""

        def blocks() -> Blocks:
            return (list(change(piece).fields.values()) for piece in self.pieces())

        return replace(self, head=change(self.head), blocks=blocks)

    def with_source(self, source: Source) -> Self:
        return replace(self, head=replace(self.head, source=source))

    def whole(self) -> Cloud:
        return next(self.pieces(max(self.rows, 1)))


def empty(names: Iterable[str], dtypes: Iterable[np.dtype]) -> dict[str, Array]:
    """The fields of a table's head."""
    return {name: np.empty(0, dtype) for name, dtype in zip(names, dtypes, strict=True)}


def recut(blocks: Blocks, dtypes: Sequence[np.dtype], total: int, size: int) -> Iterator[list[Array]]:
    """The `total` rows of `blocks`, in blocks of `size` rows and these types."""
    filled = (block for block in blocks if len(block[0]))
    rest: Sequence[Array] = [np.empty(0)]
    for first in range(0, max(total, 1), size):
        count, done = min(size, total - first), 0
        cut = [np.empty(count, dtype) for dtype in dtypes]
        while done < count:
            if not len(rest[0]) and not (rest := next(filled, ())):
                raise InputError(f"only {first + done:,} of {total:,} rows came")
            taken = min(count - done, len(rest[0]))
            if taken == count:
                cut = [
                    np.require(part[:count], d, ("C", "A", "W")) for part, d in zip(rest, dtypes, strict=True)
                ]
            else:
                for column, part in zip(cut, rest, strict=True):
                    column[done : done + taken] = part[:taken]
            rest, done = [part[taken:] for part in rest], done + taken
        # Before the last block is given, since a reader checks what follows its rows when it is exhausted.
        if first + count == total and (len(rest[0]) or any(filled)):
            raise InputError(f"more than {total:,} rows came")
        yield cut


class _Stream:
    def __init__(self, pieces: Iterator[Cloud], spool: BinaryIO) -> None:
        first = next(pieces, None)
        if first is None:
            raise UsageError("a cloud needs at least one piece, which may be empty")
        self.head, self.kept = first.take(np.arange(0)), 0
        self._spool, self._coming = spool, map(self._columns, chain([first], pieces))

    def keep(self) -> None:
        for block in self._coming:
            write_records(self._spool, block)
            self.kept += len(block[0])

    def blocks(self) -> Blocks:
        self._spool.seek(0)
        yield from read_records(self._spool, [d.newbyteorder("<") for _, d in self.head.dtypes], self.kept)
        yield from self._coming

    def _columns(self, piece: Cloud) -> list[Array]:
        if (piece.dtypes, piece.scaling) != (self.head.dtypes, self.head.scaling):
            raise UsageError("the pieces of a cloud must have the same fields, types and scaling")
        return list(piece.fields.values())
