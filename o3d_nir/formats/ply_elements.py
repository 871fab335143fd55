"""A PLY header's elements, and the small ones beside the vertices, such as a camera, that notes can keep."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from o3d_nir.formats import rows

CODES = {
    "uchar": "u1",
    "char": "i1",
    "ushort": "u2",
    "short": "i2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
NAMES = {np.dtype(code): name for name, code in CODES.items()}
# These three are outside the specification: they are read, and written back only to files that had them.
TYPES = {name: dtype for dtype, name in NAMES.items()} | {
    dtype.name: dtype for dtype in (*NAMES, np.dtype("i8"), np.dtype("u8"), np.dtype(bool))
}
_MOST_VALUES = 1 << 12
_REFERS = re.compile("vert|ind[ei]|face|edge|strip|grid|^v[0-9]$", re.IGNORECASE)
_VIEWPORT = ("viewportx", "viewporty")


@dataclass(frozen=True)
class Property:
    name: str
    type: str
    count_type: str | None  # of a list's length


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property]

    @property
    def lists(self) -> list[str]:
        return [item.name for item in self.properties if item.count_type]

    @property
    def scalars(self) -> list[Property]:
        return [item for item in self.properties if not item.count_type]

    def dtypes(self, order: str) -> list[np.dtype]:
        return [np.dtype(order + TYPES[item.type].str[1:]) for item in self.scalars]

    def stands_alone(self, vertices: int) -> bool:
        """Whether it is small, and stays true however the vertices change."""
        names = (self.name, *(item.name for item in self.properties))
        return (
            0 < self.count * len(self.properties) <= _MOST_VALUES
            and (self.count == 1 or self.count != vertices)
            and not (self.lists or any(map(_REFERS.search, names)))
        )


class Kept(TypedDict):
    """An element in the notes. docs/format-source.md has the keys."""

    name: str
    types: list[str]
    names: list[str]
    rows: list[list[str]]
    before: bool
    counts_vertices: bool


def keep(element: Element, values: Iterable[Sequence[str]], before: bool, vertices: int) -> Kept | None:
    """None if the values do not fit the element's properties."""
    kept = Kept(
        name=element.name,
        types=[item.type for item in element.properties],
        names=[item.name for item in element.properties],
        rows=list(map(list, values)),
        before=before,
        counts_vertices=False,
    )
    if not is_valid(kept):
        return None
    sides = [
        float(cell) for name, cell in zip(kept["names"], kept["rows"][0], strict=True) if name in _VIEWPORT
    ]
    kept["counts_vertices"] = len(sides) == 2 and math.prod(sides) == vertices
    return kept


def is_valid(kept: Kept) -> bool:
    words = (kept["name"], *kept["names"], *(cell for row in kept["rows"] for cell in row))
    return (
        kept["name"] != "vertex"
        and all(word.split() == [word] for word in words)
        and TYPES.keys() >= set(kept["types"])
        and bool(kept["rows"] and kept["names"])
        and all(len(row) == len(kept["types"]) for row in (kept["names"], *kept["rows"]))
        and all(rows.is_number(cell) for row in kept["rows"] for cell in row)
    )


def declare(kept: Kept) -> list[str]:
    properties = map("property {} {}".format, kept["types"], kept["names"], strict=True)
    return [f"element {kept['name']} {len(kept['rows'])}", *properties]


def lines(kept: Kept, vertices: int) -> list[str]:
    """Its rows as text. PCL takes a camera's viewport for the cloud's shape, which must fit the vertices."""
    table = [dict(enumerate(row)) for row in kept["rows"]]
    places = [index for index, name in enumerate(kept["names"]) if name in _VIEWPORT]
    if kept["counts_vertices"] and math.prod(float(table[0][index]) for index in places) != vertices:
        table[0] |= zip(places, (str(vertices), "1"), strict=False)
    return [" ".join(row.values()) for row in table]
