"""Tables that come as arrays, and names for columns that have none."""

import math
from collections.abc import Mapping, Sequence, Set

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array
from o3d_nir.errors import InputError
from o3d_nir.formats.columns import MOST_COLUMNS, NORMALS, Blocks, holders, parts_of, standardize

_TRIPLES = {
    **dict.fromkeys(("positions", "points", "point", "xyz"), AXES),
    **dict.fromkeys(("colors", "rgb"), CHANNELS),
    "normals": NORMALS,
}
# What may follow x, y and z, by the number of columns.
_LAYOUTS: dict[int, list[tuple[str, ...]]] = {
    4: [("intensity",)],
    6: [NORMALS, CHANNELS],
    7: [("intensity", *CHANNELS), (*CHANNELS, "column_7")],
    9: [(*CHANNELS, *NORMALS), (*NORMALS, *CHANNELS)],
    10: [("intensity", *CHANNELS, *NORMALS)],
}
_MOST_CHANNELS = 16
# A layout, and something that some row shows under it.
Sign = tuple[tuple[str, ...], str]


def from_array(array: Array) -> tuple[dict[str, Array], dict[str, str]]:
    """The fields of a structured (n,) or plain (n, k) array, and their spelling (see `standardize`)."""
    if array.dtype.names and array.ndim == 1:
        return from_named({name: array[name] for name in array.dtype.names})
    check_plain(array)
    values = list(array.T)
    names = guess_names([array.dtype] * len(values), find_signs([values]))
    return dict(zip(names, values, strict=True)), {}


def may_be_sideways(shape: tuple[int, ...]) -> bool:
    """Whether so few and so long rows may well be the fields of a cloud, as in (k, n)."""
    return len(shape) == 2 and shape[0] >= 3 and shape[1] > max(_MOST_CHANNELS, 4 * shape[0])


def is_sideways(shape: tuple[int, ...]) -> bool:
    """Whether that is beyond doubt."""
    return may_be_sideways(shape) and (shape[0] == 3 or (shape[0] <= _MOST_CHANNELS and shape[1] >= 100))


def is_plain(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether such an array can be rows of points."""
    return len(shape) == 2 and 3 <= shape[1] <= MOST_COLUMNS and dtype.kind in "fiu"


def check_plain(array: Array, *, upright: bool = False) -> None:
    """`upright` says that the rows are known to be the points."""
    if not is_plain(array.shape, array.dtype) or (is_sideways(array.shape) and not upright):
        raise InputError(
            f"an array of points holds numbers in the shape (n, 3) or wider, not {array.dtype} "
            f"{array.shape}; reshape or transpose it"
        )


def from_named(arrays: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, str]]:
    """The fields of arrays of shape (n, ...), and their spelling as `standardize` gives it."""
    names: list[str] = []
    values: list[Array] = []
    for name, array in arrays.items():
        if not array.ndim:
            raise InputError(f"field {name} must have one value a point, and is a single value")
        count = math.prod(array.shape[1:])
        names += _TRIPLES[name] if count == 3 and name in _TRIPLES else parts_of(name, count)
        values += list(array.reshape(len(array), count).T)
    names, spelling = standardize(names)
    return dict(zip(names, values, strict=True)), spelling


def find_signs(blocks: Blocks) -> set[Sign]:
    """What the values of unnamed columns show, for `guess_names`. A table's signs are those of its blocks."""
    signs: set[Sign] = set()
    for block in blocks:
        for layout in _LAYOUTS.get(len(block), []):
            columns = dict(zip(layout, block[3:], strict=True))
            signs |= {(layout, sign) for sign, shown in _show(columns).items() if shown}
    return signs


def guess_names(dtypes: Sequence[np.dtype], signs: Set[Sign], *, scanner: bool = False) -> list[str]:
    """Names for columns that have none: x, y, z, then the one usual layout that the values fit.

    Seven columns may be intensity and colour, or colour and a label. Where the values allow both, `scanner`
    chooses the former, as PTS and Semantic3D define it; otherwise the columns are only numbered.
    """
    fitting = [layout for layout in _LAYOUTS.get(len(dtypes), []) if _fits(layout, dtypes[3:], signs)]
    if len(fitting) == 1 or (fitting and (scanner or len(dtypes) != 7)):
        return [*AXES, *fitting[0]]
    return _numbered(len(dtypes))


def would_guess(columns: Mapping[str, Array], blocks: Blocks, *, scanner: bool = False) -> bool:
    """Whether `guess_names` gives these columns' names. `blocks` is not touched where the types decide."""
    names, dtypes = list(columns), [column.dtype for column in columns.values()]
    layouts, rest = _LAYOUTS.get(len(names), []), tuple(names[3:])
    if names != _numbered(len(names)) and rest not in layouts:
        return False
    is_scan = rest == CHANNELS or (scanner and rest == ("intensity", *CHANNELS))
    certain = (
        len(layouts) == 0 or len(names) == 4 or (is_scan and all(d in ("u1", "u2") for d in dtypes[-3:]))
    )
    return guess_names(dtypes, find_signs(() if certain else blocks), scanner=scanner) == names


def _numbered(count: int) -> list[str]:
    return [*AXES, *(f"column_{number}" for number in range(4, count + 1))]


def _show(columns: Mapping[str, Array]) -> dict[str, bool]:
    shown = {}
    with np.errstate(all="ignore"):
        if "nx" in columns:
            squared = sum(columns[name].astype(np.float64) ** 2 for name in NORMALS)
            unit = np.abs(squared - 1) < 0.02
            shown["unit length"] = bool(unit.any())
            shown["other length"] = not np.all(unit | (squared == 0) | np.isnan(squared))
        if "red" in columns:
            channels = [columns[name] for name in CHANNELS]
            shown["no level"] = not all(holders(channel, [np.dtype("u2")]) for channel in channels)
            shown["no fraction"] = not all(np.all((channel >= 0) & (channel <= 1)) for channel in channels)
    return shown


def _fits(layout: tuple[str, ...], dtypes: Sequence[np.dtype], signs: Set[Sign]) -> bool:
    shown = {sign for owner, sign in signs if owner == layout}
    is_float = any(dtype.kind == "f" for name, dtype in zip(layout, dtypes, strict=True) if name in NORMALS)
    normals = is_float and "unit length" in shown and "other length" not in shown
    return ("nx" not in layout or normals) and not {"no level", "no fraction"} <= shown
