"""How a list of integers, which prediction can work on, becomes a field's values bit for bit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.grid import Scale
from o3d_nir.cloud import Array, bits
from o3d_nir.codecs.scan import packing
from o3d_nir.entropy import arithmetic
from o3d_nir.entropy.arithmetic import Coder, code_plain
from o3d_nir.kernels.jit import kernel
from o3d_nir.kernels.lanes import bit_length

EXPONENTS = (-960, 960)
"""The range of log2 of a fixed-point step."""


def ranks(values: Array) -> Array:
    """int64 that rise with the values, by one from each to the next of their type. -0.0 comes before 0.0."""
    if values.dtype.kind != "f":
        return (bits(values) if values.dtype.kind == "b" else values).astype(np.int64)
    signed = values.view(f"i{values.itemsize}")
    return np.where(signed < 0, signed ^ np.iinfo(signed.dtype).max, signed).astype(np.int64)


def from_ranks(numbers: Array, dtype: np.dtype) -> Array:
    signed = numbers.astype(f"i{dtype.itemsize}")
    if dtype.kind == "f":
        signed = np.where(signed < 0, signed ^ np.iinfo(signed.dtype).max, signed)
    return signed.view(dtype)


@dataclass(frozen=True, eq=False)
class Strays:
    """The rows whose values a form misses, such as -0.0 and NaN, and the ranks of those values."""

    rows: Array
    ranks: Array

    @classmethod
    def between(cls, values: Array, approximations: Array) -> Self:
        rows = np.flatnonzero(bits(values) != bits(approximations))
        return cls(rows, ranks(values[rows]))

    def mend(self, values: Array) -> Array:
        values[self.rows] = from_ranks(self.ranks, values.dtype)
        return values

    def to_bytes(self) -> bytes:
        lists = packing.pack_rows(self.rows) + packing.pack(self.ranks) if len(self.rows) else b""
        return wire.uint(len(self.rows)) + lists

    @classmethod
    def read(cls, reader: wire.Reader, rows: int) -> Self:
        if not (count := reader.uint(rows)):
            return NO_STRAYS  # type: ignore[return-value]
        return cls(packing.unpack_rows(reader, count, rows), packing.unpack(reader, count))


NO_STRAYS = Strays(np.zeros(0, np.int64), np.zeros(0, np.int64))


@dataclass(frozen=True)
class Ranked:
    """rank = least + step * integer."""

    least: int = 0
    step: int = 1

    def values(self, integers: Array, dtype: np.dtype) -> Array:
        return from_ranks(self.least + self.step * integers, dtype)

    def to_bytes(self) -> bytes:
        return wire.sint(self.least) + wire.uint(self.step)

    @classmethod
    def read(cls, reader: wire.Reader, rows: int) -> Self:
        return cls(reader.sint(), reader.uint(2**63 - 1))


@dataclass(frozen=True, eq=False)
class Indexed:
    """The integers are places in a rising list of ranks."""

    palette: Array

    def values(self, integers: Array, dtype: np.dtype) -> Array:
        wire.require(
            integers.min() >= 0 and integers.max() < len(self.palette),
            "an index is outside its list of values",
        )
        return from_ranks(self.palette, dtype)[integers]

    def to_bytes(self) -> bytes:
        steps = np.diff(self.palette, prepend=0)
        return wire.uint(len(steps)) + packing.pack(steps[:1]) + packing.pack(steps[1:])

    @classmethod
    def read(cls, reader: wire.Reader, rows: int) -> Self:
        count = reader.uint(rows, least=1)
        palette = np.cumsum(np.append(packing.unpack(reader, 1), packing.unpack(reader, count - 1)))
        wire.require((palette[1:] > palette[:-1]).all(), "a list of values does not rise")
        return cls(palette)


@dataclass(frozen=True, eq=False)
class Scaled:
    """Floats on a grid, such as millimetres. With `single`, doubles that were float32 before."""

    scale: Scale
    single: bool
    strays: Strays = NO_STRAYS

    def values(self, integers: Array, dtype: np.dtype) -> Array:
        return self.strays.mend(self.scale.values(integers, narrowed(dtype, self.single)).astype(dtype))

    def to_bytes(self) -> bytes:
        return self.scale.to_bytes() + wire.uint(self.single) + self.strays.to_bytes()

    @classmethod
    def read(cls, reader: wire.Reader, rows: int) -> Self:
        return cls(Scale.read(reader), bool(reader.uint(1)), Strays.read(reader, rows))


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """Floats on no grid: floor(value / 2**exponent) - least, and the `low_bits` that small values also have.

    Unlike ranks, these integers stay evenly spaced through zero.
    """

    exponent: int
    least: int
    single: bool
    low_bits: bytes = b""
    strays: Strays = NO_STRAYS

    def cells(self, integers: Array, dtype: np.dtype) -> tuple[Array, Array]:
        """Each integer's lowest rank, and how many ranks it spans. The cells that touch 0 span only one."""
        whole = integers + self.least
        with np.errstate(over="ignore"):
            low, high = (
                ranks(np.ldexp(edge, self.exponent).astype(narrowed(dtype, self.single)))
                for edge in (whole.astype(np.float64), whole + 1.0)
            )
        return low, np.where((whole == 0) | (whole == -1), 1, (high - low).clip(1, 1 << 52))

    def values(self, integers: Array, dtype: np.dtype) -> Array:
        low, spans = self.cells(integers, dtype)
        extra = np.zeros(len(low), np.int64)
        code_low_bits(arithmetic.reader(self.low_bits), spans, extra)
        with np.errstate(all="ignore"):
            return self.strays.mend(from_ranks(low + extra, narrowed(dtype, self.single)).astype(dtype))

    def to_bytes(self) -> bytes:
        head = wire.sint(self.exponent, self.least) + wire.uint(self.single)
        return head + wire.blob(self.low_bits) + self.strays.to_bytes()

    @classmethod
    def read(cls, reader: wire.Reader, rows: int) -> Self:
        exponent, least, single = reader.sint(EXPONENTS[1]), reader.sint(1 << 54), bool(reader.uint(1))
        return cls(exponent, least, single, reader.blob(), Strays.read(reader, rows))


@kernel
def code_low_bits(coder: Coder, spans: Array, extra: Array) -> None:
    for i in range(len(spans)):
        extra[i] = code_plain(coder, bit_length(spans[i] - 1), extra[i])


def narrowed(dtype: np.dtype, single: bool) -> np.dtype:
    return np.dtype(np.float32) if single and dtype.itemsize == 8 else dtype


Form = Ranked | Indexed | Scaled | FixedPoint
_FORMS = (Ranked, Indexed, Scaled, FixedPoint)


def form_bytes(form: Form) -> bytes:
    return wire.uint(_FORMS.index(type(form))) + form.to_bytes()


def read_form(reader: wire.Reader, dtype: np.dtype, rows: int) -> Form:
    return _FORMS[reader.uint(3 if dtype.kind == "f" else 1)].read(reader, rows)
