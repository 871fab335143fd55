"""Names and types of columns, as every format needs them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.errors import InputError

NORMALS = ("nx", "ny", "nz")
LEAVE_OUT = "leave it out with --fields, or write .pcd or .npy"
BLOCK_ROWS = 1 << 16

# The spellings of each standard triple, best first, in lower case.
_SPELLINGS = {
    AXES: (AXES, ("easting", "northing", "elevation"), ("easting", "northing", "height")),
    CHANNELS: (CHANNELS, ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue")),
}


def standardize(names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """A file's column names with x, y, z and red, green, blue spelt our way, and what those were before."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}; rename one")
    by_lower = {name.lower(): name for name in names} | {name: name for name in names}
    spelling: dict[str, str] = {}
    for triple, candidates in _SPELLINGS.items():
        for candidate in candidates:
            if all(name in by_lower for name in candidate):
                pairs = {ours: by_lower[name] for ours, name in zip(triple, candidate, strict=True)}
                changed = {ours: theirs for ours, theirs in pairs.items() if ours != theirs}
                if not changed.keys() & set(names):
                    spelling |= changed
                break
    renamed = {theirs: ours for ours, theirs in spelling.items()}
    return [renamed.get(name, name) for name in names], spelling


def respell(columns: Mapping[str, Array], spelling: Mapping[str, str]) -> dict[str, Array]:
    """The columns under the names that their file gave them, if those are all still free."""
    spelt = {spelling.get(name, name): column for name, column in columns.items()}
    return spelt if len(spelt) == len(columns) else dict(columns)


def guess_names(columns: Sequence[Array], *, scanner: bool = False) -> list[str]:
    """Names for columns that have none: x, y, z, then the one usual layout that the values fit.

    Seven columns may be intensity and colour, or colour and a label. Where the values allow both, `scanner`
    chooses the former, as PTS and Semantic3D define it; otherwise the columns are only numbered.
    """
    numbered = [*AXES, *(f"column_{number}" for number in range(4, len(columns) + 1))]
    layouts = {
        4: [("intensity",)],
        6: [NORMALS, CHANNELS],
        7: [("intensity", *CHANNELS), (*CHANNELS, "column_7")],
        9: [(*CHANNELS, *NORMALS), (*NORMALS, *CHANNELS)],
        10: [("intensity", *CHANNELS, *NORMALS)],
    }.get(len(columns), [])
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


def exactly(column: Array, dtype: DTypeLike) -> Array | None:
    """The column as `dtype`, or None if that would change a value."""
    if column.dtype == dtype:
        return column
    with np.errstate(all="ignore"):
        cast = column.astype(dtype)
        # The round trip alone would miss a negative number that wraps, and wraps back.
        same = np.array_equal(cast.astype(column.dtype), column, equal_nan=True)
        return cast if same and np.array_equal(cast < 0, column < 0) else None


def held_as(name: str, column: Array, dtypes: Iterable[DTypeLike], format_name: str) -> Array:
    """The column in its own type if that is among a format's `dtypes`, else in the first that holds it."""
    options = [np.dtype(dtype) for dtype in dtypes]
    if column.dtype in options:
        return column
    for dtype in sorted(options, key=lambda option: (option.kind == "f") != (column.dtype.kind == "f")):
        if (cast := exactly(column, dtype)) is not None:
            return cast
    way_out = "write .ply or .npy" if name in AXES else LEAVE_OUT
    raise InputError(f"{format_name} cannot hold the {column.dtype} values of {name}; {way_out}")


def unscaled(cloud: Cloud) -> dict[str, Array]:
    """The fields for a format that has no scale and offset: scaled coordinates become float64 positions."""
    positions = dict(zip(AXES, cloud.positions.T, strict=True)) if cloud.scaling else {}
    return {**cloud.fields, **positions}


def check_words(names: Iterable[str], format_name: str) -> None:
    """Refuse a name that a header of space-separated words cannot hold."""
    for name in names:
        if name.split() != [name] or not name.isprintable():
            raise InputError(
                f"{format_name} cannot name a field {name!r}; leave it out with --fields, or write .csv"
            )


def read_records(file: BinaryIO, dtypes: Sequence[np.dtype], rows: int, available: int) -> list[Array]:
    """One native array a column, from `rows` packed records among the `available` bytes of `file`."""
    record = np.dtype([("", dtype) for dtype in dtypes])
    if rows * record.itemsize > available:
        raise truncated(rows, available // record.itemsize)
    columns = [np.empty(rows, dtype.newbyteorder("=")) for dtype in dtypes]
    for start in range(0, rows, BLOCK_ROWS):
        block = np.frombuffer(file.read(min(BLOCK_ROWS, rows - start) * record.itemsize), record)
        for column, name in zip(columns, record.names or (), strict=True):
            column[start : start + BLOCK_ROWS] = block[name]
    return columns


def write_records(file: BinaryIO, columns: Sequence[Array], byte_order: str = "<") -> None:
    record = np.dtype([("", column.dtype.newbyteorder(byte_order)) for column in columns])  # type: ignore[arg-type]
    for start in range(0, len(columns[0]), BLOCK_ROWS):
        block = [column[start : start + BLOCK_ROWS] for column in columns]
        file.write(np.rec.fromarrays(block, dtype=record).tobytes())


def truncated(promised: int, present: int) -> InputError:
    return InputError(f"its header promises {promised:,} rows and it holds {present:,}; it is truncated")


def overlong(promised: int) -> InputError:
    return InputError(
        f"it holds more than the {promised:,} rows that its header promises; "
        "correct the count, or pass --points-only to drop the rest"
    )
