"""The rows of an ASCII PLY or PCD, whose header declares types that the digits may outgrow."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from o3d_nir.cloud import AXES, Array
from o3d_nir.formats import columns, rows


@dataclass
class DeclaredRows:
    """`count` lines from the byte `start`, which begins the line `first`.

    Each line goes through `tidy`, and `finish` gets the reader of what follows the last.
    """

    path: Path
    start: int
    first: int
    count: int
    finish: Callable[[rows.LineReader], None]
    tidy: Callable[[rows.Line], rows.Line] | None = None
    decimal_comma: bool = False  # learnt by `survey`

    def survey(
        self, dtypes: Sequence[np.dtype], groups: Sequence[Collection[int]]
    ) -> tuple[list[np.dtype], Callable[[], columns.Blocks]]:
        """The true types, and what gives the blocks. This takes a pass over the rows.

        The float32 columns of one of the `groups` all become float64 if one of them would lose digits.
        """
        from o3d_nir.formats.float32_text import loses_digits  # binary files are read without numba

        narrow = [[index for index in group if dtypes[index] == np.float32] for group in groups]
        widest = _widened(dtypes, narrow)
        parsed = rows.parsed_once(self.path, lambda: self._blocks(widest))
        wide: list[list[int]] = []
        for block in parsed():
            wide += [g for g in narrow if g not in wide and any(loses_digits(block[i]) for i in g)]
        found = _widened(dtypes, wide)
        return found, lambda: (list(map(np.asarray, block, found, strict=True)) for block in parsed())

    def _blocks(self, dtypes: Sequence[np.dtype]) -> Iterator[list[Array]]:
        with rows.reading(self.path, self.start, self.first) as reader:
            done = 0
            while done < self.count:
                if not (block := reader.take(self.count - done)):
                    raise columns.truncated(self.count, done)
                if self.tidy:
                    block = rows.Block.of(list(map(self.tidy, block.lines)))
                # Blanks part the cells, so a comma can only be the decimal mark of the writer's locale.
                if "," in block.text and "." not in block.text:
                    block, self.decimal_comma = rows.Block(block.numbers, block.text.replace(",", ".")), True
                values = rows.parse(block, dtypes)
                done += len(values[0])
                yield values
            self.finish(reader)


def vectors(names: Sequence[str | None]) -> list[list[int]]:
    """The columns that share a type, for `survey`, by a name for each. Those without keep their own."""
    stems = {name: triple[0] for triple in (AXES, *columns.NORMAL_SPELLINGS) for name in triple}
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if name is not None:
            groups.setdefault(stems.get(name, name), []).append(index)
    return list(groups.values())


def _widened(dtypes: Sequence[np.dtype], groups: Sequence[Collection[int]]) -> list[np.dtype]:
    wide = {index for group in groups for index in group}
    return [np.dtype(np.float64) if index in wide else dtype for index, dtype in enumerate(dtypes)]
