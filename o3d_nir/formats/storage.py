"""How a file stores its rows, as its reader found them.

`bitstream.replica` writes the very bytes from this.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

Encoding = Literal["binary", "text", "lzf", "laz"]


@dataclass(frozen=True)
class Cell:
    """One stored number of a row, of the NumPy type `dtype` with its byte order.

    It is one field's value; or it packs several `fields`, each at its shift, over the bits of `constant`.
    With no fields it is padding.
    """

    dtype: str
    fields: tuple[tuple[str, int], ...] = ()
    constant: int = 0


@dataclass(frozen=True)
class Storage:
    """The rows start at the byte `start`, and hold `cells` in order.

    With `planes`, that many cells are stored for all rows, then the next so many. A LAZ file has its LASzip
    record, and the rows and bytes of each of its `chunks`.
    """

    encoding: Encoding
    start: int
    cells: tuple[Cell, ...]
    planes: tuple[int, ...] = ()
    decimal_comma: bool = False
    laszip: bytes = b""
    chunks: tuple[tuple[int, int], ...] = ()

    def packing(self, name: str, shifts: dict[str, int], constant: int) -> Self:
        """With the field `name` taken apart into these fields."""
        cells = (
            Cell(cell.dtype, tuple(shifts.items()), constant) if cell.fields == ((name, 0),) else cell
            for cell in self.cells
        )
        return replace(self, cells=tuple(cells))


def cells_of(names: Iterable[str | None], dtypes: Iterable[np.dtype]) -> tuple[Cell, ...]:
    """A cell for each field, and padding for each None."""
    pairs = zip(names, dtypes, strict=True)
    return tuple(Cell(dtype.str, () if name is None else ((name, 0),)) for name, dtype in pairs)
