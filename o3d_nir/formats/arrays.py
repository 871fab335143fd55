"""Tables that come as arrays, and names for columns that have none."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array
from o3d_nir.errors import InputError
from o3d_nir.formats.columns import MOST_COLUMNS, NORMALS, exactly, parts_of, standardize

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


def from_array(array: Array) -> tuple[dict[str, Array], dict[str, str]]:
    """The fields of a structured (n,) or plain (n, k) array, and their spelling (see `standardize`)."""
    if array.dtype.names and array.ndim == 1:
        return from_named({name: array[name] for name in array.dtype.names})
    # Three long rows are a cloud on its side far more often than three points.
    widest = 16 if array.shape[:1] == (3,) else MOST_COLUMNS
    if array.ndim != 2 or not 3 <= array.shape[1] <= widest or array.dtype.kind not in "fiu":
        raise InputError(
            f"an array of points holds numbers in the shape (n, 3) or wider, not {array.dtype} "
            f"{array.shape}; reshape or transpose it"
        )
    values = list(array.T)
    return dict(zip(guess_names(values), values, strict=True)), {}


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


def guess_names(columns: Sequence[Array], *, scanner: bool = False) -> list[str]:
    """Names for columns that have none: x, y, z, then the one usual layout that the values fit.

    Seven columns may be intensity and colour, or colour and a label. Where the values allow both, `scanner`
    chooses the former, as PTS and Semantic3D define it; otherwise the columns are only numbered.
    """
    numbered = [*AXES, *(f"column_{number}" for number in range(4, len(columns) + 1))]
    layouts = _LAYOUTS.get(len(columns), [])
    fitting = [names for names in layouts if _fits(dict(zip(names, columns[3:], strict=True)))]
    if len(fitting) == 1 or (fitting and (scanner or len(columns) != 7)):
        return [*AXES, *fitting[0]]
    return numbered


def _fits(columns: Mapping[str, Array]) -> bool:
    if "nx" in columns:
        with np.errstate(all="ignore"):
            squared = np.sum([columns[name].astype(np.float64) ** 2 for name in NORMALS], axis=0)
        unit = np.abs(squared - 1) < 0.02
        is_float = any(columns[name].dtype.kind == "f" for name in NORMALS)
        if not (is_float and unit.any() and np.all(unit | (squared == 0) | np.isnan(squared))):
            return False
    if "red" in columns:
        channels = [columns[name] for name in CHANNELS]
        return all(exactly(channel, np.uint16) is not None for channel in channels) or all(
            np.all((channel >= 0) & (channel <= 1)) for channel in channels
        )
    return True
