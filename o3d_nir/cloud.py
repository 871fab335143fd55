"""The point table, and what surrounded it in its file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from o3d_nir.errors import InputError

Array = NDArray[Any]

AXES = ("x", "y", "z")
CHANNELS = ("red", "green", "blue")
DTYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "?")))


@dataclass(frozen=True)
class Scaling:
    """How stored integers become positions, as in LAS: `position = stored * scale + offset`."""

    scale: tuple[float, float, float]
    offset: tuple[float, float, float]


@dataclass(frozen=True)
class Source:
    """What a file held beside its table.

    `format` names the module in `o3d_nir.formats` that can interpret `data`; both are empty for a cloud
    made in memory. A .nir stream stores them as they are, so `data` is empty for the plainest file.
    """

    format: str = ""
    data: bytes = b""
    replica: Any = field(default=None, compare=False, repr=False)
    """Of a decoded cloud: what `o3d_nir.write` repeats its file with, while the table stays as it was."""


@dataclass(frozen=True, eq=False)
class Cloud:
    """A table with one row a point.

    `fields` maps each name to a 1-D array, in column order. It always holds x, y and z. Colour, where
    there is any, is in red, green and blue, on the file's own scale.
    """

    fields: Mapping[str, Array]
    scaling: Scaling | None = None
    source: Source = field(default_factory=Source)

    def __post_init__(self) -> None:
        if missing := [axis for axis in AXES if axis not in self.fields]:
            others = ", ".join(map(repr, list(self.fields)[:10]))
            raise InputError(
                f"a cloud needs x, y and z, and there is no {missing[0]} among the fields {others}"
            )
        columns = {name: _column(name, values) for name, values in self.fields.items()}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{name} {len(column)}" for name, column in columns.items())
            raise InputError(f"the fields differ in length: {lengths}")
        object.__setattr__(self, "fields", columns)

    def __len__(self) -> int:
        return len(self.fields["x"])

    def __getitem__(self, name: str) -> Array:
        return self.fields[name]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """(n, k): the positions in the file's units, and then the other fields."""
        if copy is False:
            raise ValueError("a cloud's columns are separate arrays, so joining them takes a copy")
        axes = self.positions.T if self.scaling else [self[axis] for axis in AXES]
        columns = [*axes, *(column for name, column in self.fields.items() if name not in AXES)]
        array = np.stack(columns, axis=1)
        for column, joined in zip(columns, array.T, strict=True):
            if (
                dtype is None
                and column.dtype.kind in "iu"
                and not np.array_equal(joined.astype(column.dtype), column)
            ):
                raise InputError(
                    "one array would round this cloud's long integers; select fields, or give a dtype"
                )
        return array if dtype is None else array.astype(dtype, copy=False)

    def __repr__(self) -> str:
        columns = ", ".join(f"{name}: {column.dtype}" for name, column in self.fields.items())
        return f"Cloud({len(self)} rows; {columns})"

    def __eq__(self, other: object) -> bool:
        """Clouds are equal when their tables and scalings are, bit for bit."""
        if not isinstance(other, Cloud):
            return NotImplemented
        return (
            self.scaling == other.scaling
            and self.dtypes == other.dtypes
            and all(np.array_equal(bits(self[name]), bits(other[name])) for name in self.fields)
        )

    @property
    def dtypes(self) -> tuple[tuple[str, np.dtype], ...]:
        """Each field's name and type, in column order."""
        return tuple((name, column.dtype) for name, column in self.fields.items())

    @property
    def positions(self) -> Array:
        """(n, 3) float64, in the file's units."""
        with np.errstate(all="ignore"):  # a signalling NaN, or a scaling that overflows
            stored = np.stack([self[axis] for axis in AXES], axis=1, dtype=np.float64)
            return stored * self.scaling.scale + self.scaling.offset if self.scaling else stored

    @property
    def has_color(self) -> bool:
        return all(name in self.fields for name in CHANNELS)

    @property
    def white(self) -> int:
        """The value of a full colour channel: 1, or that of 8, 10, 12 or 16 bits. Most values decide."""
        channels = [self[name] for name in CHANNELS]
        floats = np.result_type(*channels).kind == "f"
        least = 2 if floats else 255  # shading may overshoot 1 a little
        plain = all(channel.max(initial=0) <= least for channel in channels)
        largest = least if plain else self.color_range[1]
        if floats and largest <= least:
            return 1
        return next((white for white in (255, 1023, 4095) if largest <= white), 65535)

    @property
    def color_range(self) -> tuple[float, float]:
        """The least and greatest stored colour values, without outliers.

        Those are the outer 1% at each end, and the very last value however often it occurs, since it may
        mean "no colour". Black has no say, because it is the same on every scale.
        """
        values = np.concatenate([self[name] for name in CHANNELS])
        values = values[np.isfinite(values) & (values != 0)]
        if not len(values):
            return 0.0, 0.0
        least, most = float(values.min()), float(values.max())
        inner = values[(values > least) & (values < most)]
        if len(inner) and inner.min() < inner.max():
            values = inner
        elif most <= 2 * least:  # a few close values are all that there is to go by
            return least, most
        ends = [len(values) // 100, len(values) - 1 - len(values) // 100]
        low, high = np.partition(values, ends)[ends].tolist()
        return float(low), float(high)

    @property
    def colors(self) -> Array:
        """(n, 3) uint8 RGB, whatever the scale of the stored colours."""
        return self.colors_under(self.white)

    def colors_under(self, white: int) -> Array:
        """(n, 3) uint8 RGB, where `white` is the stored value of a full channel."""
        rgb = self.stack(CHANNELS)
        if rgb.dtype == np.uint8 and white == 255:
            return rgb
        scaled = np.nan_to_num(rgb).astype(np.float64).clip(0, white) * (255 / white)
        return np.rint(scaled).astype(np.uint8)

    def stack(self, names: Iterable[str]) -> Array:
        """(n, k) array of the named fields, as stored."""
        return np.stack([self.fields[name] for name in names], axis=1)

    def take(self, rows: Array | slice) -> Self:
        """The cloud of the given rows: indices, a mask or a slice."""
        return replace(self, fields={name: column[rows] for name, column in self.fields.items()})

    def select(self, names: Iterable[str]) -> Self:
        """The cloud with x, y, z and the named fields only."""
        wanted = {*AXES, *names}
        if unknown := sorted(wanted - self.fields.keys()):
            raise InputError(f"no field {', '.join(unknown)}; the cloud has {', '.join(self.fields)}")
        return replace(self, fields={name: col for name, col in self.fields.items() if name in wanted})

    def with_fields(self, columns: Mapping[str, Array]) -> Self:
        """The cloud with these fields replaced or added."""
        return replace(self, fields={**self.fields, **columns})


def bits(column: Array) -> Array:
    """A column's bit patterns as unsigned integers, so that NaN equals itself and -0.0 differs from 0.0."""
    return column.view(f"u{column.itemsize}")


def _column(name: str, values: Array) -> Array:
    column = np.asarray(values)
    native = column.dtype.newbyteorder("=")
    if column.ndim != 1 or native not in DTYPES:
        raise InputError(f"field {name} must be a 1-D array of numbers, not {column.dtype} {column.shape}")
    return np.ascontiguousarray(column, native)
