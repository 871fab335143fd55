"""Gives a cloud from elsewhere the names, types and colour depth that a format's usual readers look for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.formats import columns
from o3d_nir.formats.table import Table

_SHIFTED_WHITE = 255 << 8  # many LAS files hold 8-bit colours in the upper byte


def with_normals(table: Table, names: Sequence[str]) -> Table:
    """The table with its normals under these names, if they are free."""
    spelling = dict(zip(columns.find_normals(table.head), names, strict=False))
    if not spelling or table.head.fields.keys() & set(names):
        return table
    return table.map(lambda piece: replace(piece, fields=columns.respell(piece.fields, spelling)))


def with_color_depth(table: Table, dtype: type[np.unsignedinteger], *, keep_full: bool = True) -> Table:
    """The table with colours that span `dtype`. If that rounds any, the old ones follow as `red_full`, ..."""
    head, top = table.head, int(np.iinfo(dtype).max)
    if not head.has_color:
        return table
    has_alpha = top == 255 and "alpha" in head.fields and head["alpha"].dtype == head["red"].dtype
    names = (*CHANNELS, "alpha") if has_alpha else CHANNELS
    white = _white(table)
    if white == top and all(head[name].dtype == dtype for name in names):
        return table

    def levels(column: Array, white: int) -> Array:
        with np.errstate(all="ignore"):
            return np.rint(np.nan_to_num(column.astype(np.float64) * top / white).clip(0, top))

    def is_kept(column: Array, white: int) -> bool:
        back = levels(column, white) * white / top
        with np.errstate(all="ignore"):
            return np.array_equal(
                back.astype(column.dtype) if column.dtype.kind == "f" else back.round(), column
            )

    fitting = (
        option
        for option in ((white, _SHIFTED_WHITE) if (white, top) == (0xFFFF, 255) else (white,))
        if _is_8_bit(head) or all(is_kept(piece[name], option) for piece in table.preview() for name in names)
    )
    exact, ending = next(fitting, None), "_full"
    while any(name + ending in head.fields for name in names):
        ending += "_"

    def converted(piece: Cloud) -> Cloud:
        full = {name + ending: piece[name] for name in names if keep_full and not exact}
        return piece.with_fields({n: levels(piece[n], exact or white).astype(dtype) for n in names} | full)

    return table.map(converted)


def with_unit_colors(table: Table) -> Table:
    """The table with float64 colours from 0 to 1."""
    if not table.head.has_color:
        return table
    white = _white(table)
    return table.map(lambda piece: piece.with_fields({n: piece[n] / np.float64(white) for n in CHANNELS}))


def with_float32(table: Table, names: Sequence[str]) -> Table:
    """The table without a scaling, and with these fields as float32 if that changes none of their values."""

    def narrowed(fields: Mapping[str, Array]) -> dict[str, Array] | None:
        found = {name: cast for name in names if (cast := columns.exactly(fields[name], "f4")) is not None}
        return found if len(found) == len(names) else None

    if table.head.scaling:
        table = table.map(lambda piece: Cloud(columns.unscaled(piece), source=piece.source))
    if all(table.head[name].dtype == np.float32 for name in names):
        return table
    if not all(narrowed(piece.fields) for piece in table.preview()):
        return table
    return table.map(lambda piece: piece.with_fields(narrowed(piece.fields) or {}))


def geometry(cloud: Cloud) -> list[Sequence[str]]:
    """The names of the positions, and of the normals if there are any."""
    return [names for names in (AXES, columns.find_normals(cloud)) if names]


def _is_8_bit(cloud: Cloud) -> bool:
    return all(cloud[name].dtype == np.uint8 for name in CHANNELS)


def _white(table: Table) -> int:
    return 255 if _is_8_bit(table.head) else max(piece.white for piece in table.preview())
