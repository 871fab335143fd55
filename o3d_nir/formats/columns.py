"""Names and types of columns, as every format needs them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.errors import InputError

NORMALS = ("nx", "ny", "nz")
PCD_NORMALS = ("normal_x", "normal_y", "normal_z")
NORMAL_SPELLINGS = (NORMALS, PCD_NORMALS, ("Nx", "Ny", "Nz"), ("NormalX", "NormalY", "NormalZ"))
LABEL = "label"
LEAVE_OUT = "choose other fields with --fields, or write .pcd or .npy"
BLOCK_ROWS = 1 << 16
MOST_COLUMNS = 1 << 14

# Runs of rows, each as one array a column.
Blocks = Iterable[Sequence[Array]]

# The spellings of each group of standard fields, best first: in lower case, without a unit.
_HEIGHTS = ("z", "elevation", "elev", "height", "h", "altitude", "alt")
_PLANES = (
    *(("x", "y"), ("easting", "northing"), ("east", "north"), ("e", "n")),
    *(("longitude", "latitude"), ("lon", "lat"), ("long", "lat")),
)
_SPELLINGS: dict[tuple[str, ...], list[tuple[str, ...]]] = {
    AXES: [*((*plane, up) for plane in _PLANES for up in _HEIGHTS), ("points:0", "points:1", "points:2")],
    CHANNELS: [
        CHANNELS,
        ("r", "g", "b"),
        ("rf", "gf", "bf"),
        ("diffuse_red", "diffuse_green", "diffuse_blue"),
    ],
    ("intensity",): [("intensity",)],
}


def standardize(names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """A file's column names with position, colour and intensity spelt our way, and what those were before."""
    if len(names) > MOST_COLUMNS:
        raise too_wide(len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}; rename one")
    known = {re.split(r"[(\[]", name)[0].strip().lower(): name for name in reversed(names)}
    known |= {name: name for name in names}
    spelling: dict[str, str] = {}
    for group, candidates in _SPELLINGS.items():
        found = next((keys for keys in candidates if known.keys() >= set(keys)), ())
        changed = {ours: known[key] for ours, key in zip(group, found, strict=False) if ours != known[key]}
        if changed.keys().isdisjoint(names):
            spelling |= changed
    renamed = {theirs: ours for ours, theirs in spelling.items()}
    return [renamed.get(name, name) for name in names], spelling


def find_normals(cloud: Cloud) -> tuple[str, ...]:
    """The names of the cloud's normals, as PLY, PCD, CloudCompare or PDAL spells them, if it has any."""
    return next((names for names in NORMAL_SPELLINGS if cloud.fields.keys() >= set(names)), ())


def parts_of(name: str, count: int) -> list[str]:
    """The fields that a file's array of `count` values a point becomes."""
    if count > MOST_COLUMNS:
        raise too_wide(count)
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]


def respell(columns: Mapping[str, Array], spelling: Mapping[str, str]) -> dict[str, Array]:
    """The columns under the names that their file gave them, if those are all still free."""
    spelt = {spelling.get(name, name): column for name, column in columns.items()}
    return spelt if len(spelt) == len(columns) else dict(columns)


def exactly(column: Array, dtype: DTypeLike) -> Array | None:
    """The column as `dtype`, or None if that would change a value."""
    if column.dtype == dtype:
        return column
    with np.errstate(all="ignore"):
        cast = column.astype(dtype)
        # The round trip alone would miss a negative number that wraps, and wraps back.
        same = np.array_equal(cast.astype(column.dtype), column, equal_nan=True)
        return cast if same and np.array_equal(cast < 0, column < 0) else None


def holders(column: Array, dtypes: Iterable[np.dtype]) -> list[np.dtype]:
    """Those of `dtypes` that hold every value."""
    with np.errstate(invalid="ignore"):
        whole = column.dtype.kind != "f" or np.array_equal(np.rint(column), column)
    ends = np.array([column.min(), column.max()]) if whole and len(column) else column
    return [
        dtype
        for dtype in dtypes
        if (whole or dtype.kind == "f") and exactly(column if dtype.kind == "f" else ends, dtype) is not None
    ]


def holder(
    name: str, own: np.dtype, parts: Iterable[Array], dtypes: Iterable[DTypeLike], format_name: str
) -> np.dtype:
    """A column's own type if that is among a format's `dtypes`, else the nearest that holds its `parts`.

    `parts` is not touched where the types alone decide.
    """
    options = offered = sorted(
        (np.dtype(dtype) for dtype in dtypes),
        key=lambda d: (d != own, (d.kind == "f") != (own.kind == "f"), abs(d.itemsize - own.itemsize)),
    )
    # NumPy calls it safe to round a 64-bit integer to float64.
    if options[0] != own and not (own.itemsize < 8 and np.can_cast(own, options[0])):
        for part in parts:
            options = holders(part, options)
    if not options:
        way_out = "write .ply or .npy" if name in AXES else LEAVE_OUT
        raise InputError(f"{format_name} would store {name} as {offered[0]} and change its values; {way_out}")
    return options[0]


def held_as(name: str, column: Array, dtypes: Iterable[DTypeLike], format_name: str) -> Array:
    """The column in the type that `holder` chooses."""
    with np.errstate(invalid="ignore"):
        return column.astype(holder(name, column.dtype, [column], dtypes, format_name), copy=False)


def unscaled(cloud: Cloud) -> dict[str, Array]:
    """The fields for a format that has no scale and offset: scaled coordinates become float64 positions."""
    positions = dict(zip(AXES, cloud.positions.T, strict=True)) if cloud.scaling else {}
    return {**cloud.fields, **positions}


def check_words(names: Iterable[str], format_name: str) -> None:
    """Refuse a name that a header of space-separated words cannot hold."""
    for name in names:
        if name.split() != [name]:
            raise InputError(
                f"{format_name} cannot name a field {name!r}; leave it out with --fields, or write .csv"
            )


def read_records(file: BinaryIO, dtypes: Sequence[np.dtype], rows: int) -> Iterator[list[Array]]:
    """Blocks of the next `rows` packed records."""
    record = np.dtype([("", dtype) for dtype in dtypes])
    for start in range(0, rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, rows - start)
        data = file.read(count * record.itemsize)
        if len(data) < count * record.itemsize:
            raise truncated(rows, start + len(data) // record.itemsize)
        block = np.frombuffer(data, record)
        yield [block[name] for name in record.names or ()]


def write_records(file: BinaryIO, columns: Sequence[Array], byte_order: str = "<") -> None:
    record = np.dtype([("", column.dtype.newbyteorder(byte_order)) for column in columns])  # type: ignore[arg-type]
    for start in range(0, len(columns[0]), BLOCK_ROWS):
        block = [column[start : start + BLOCK_ROWS] for column in columns]
        file.write(np.rec.fromarrays(block, dtype=record).tobytes())


def check_room(rows: int, dtypes: Sequence[np.dtype], available: int) -> None:
    """Refuse a count of packed records that the `available` bytes cannot hold."""
    if (present := max(available, 0) // sum(dtype.itemsize for dtype in dtypes)) < rows:
        raise truncated(rows, present)


def truncated(promised: int, present: int) -> InputError:
    return InputError(f"its header promises {promised:,} rows and it holds {present:,}; it is truncated")


def overlong(promised: int, droppable: bool = True) -> InputError:
    way_out = "correct the count" + (", or pass --points-only to drop the rest" if droppable else "")
    return InputError(f"it holds more than the {promised:,} rows that its header promises; {way_out}")


def named_already() -> InputError:
    return InputError("it names its own columns; leave out --columns")


def miscounted(names: Sequence[str], found: str) -> InputError:
    return InputError(f"--columns gives {len(names)} names, and it has {found}")


def too_wide(count: int) -> InputError:
    return InputError(f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}")
