"""How the fields beside a sweep's positions are coded. Many follow from its lasers, ticks and ranges."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import packing
from o3d_nir.codecs.scan.forms import Form, form_bytes, from_ranks, ranks, read_form
from o3d_nir.codecs.scan.sweep.firing import walk_clock
from o3d_nir.codecs.scan.sweep.lidar import Shots, pack_reals, unpack_reals
from o3d_nir.entropy import arithmetic
from o3d_nir.entropy.arithmetic import Coder

_NEVER = 1 << 60
"""The period of times, which do not recur."""


class Quantity(IntEnum):
    """What a field may follow. NORM is the length of the position as it is stored."""

    DISTANCE = 0
    RANGE = 1
    NORM = 2
    AZIMUTH = 3


@dataclass(frozen=True, eq=False)
class Measured:
    """A series in the order of the rings, along which a laser's own number or angle seldom changes."""

    form: Form

    def to_bytes(self) -> bytes:
        return wire.uint(0) + form_bytes(self.form)


@dataclass(frozen=True)
class Derived:
    """The series holds the ranks by which the values miss `quantity` * `factor` + `offset`.

    With a `period`, that is first wrapped into the one period that starts at `low`.
    """

    quantity: Quantity
    factor: float = 1.0
    offset: float = 0.0
    period: float = 0.0
    low: float = 0.0

    def guesses(self, quantities: Callable[[Quantity], Array], dtype: np.dtype) -> Array:
        """As ranks. What is not a number, or is huge, counts as 0."""
        with np.errstate(all="ignore"):
            exact = quantities(self.quantity) * self.factor + self.offset
            if self.period:
                exact -= self.period * np.floor((exact - self.low) / self.period)
            exact = np.where(np.abs(exact) < 2.0**53, exact, 0)
            return ranks(exact.astype(dtype)) if dtype.kind == "f" else np.floor(exact + 0.5).astype(np.int64)

    def values(self, misses: Array, quantities: Callable[[Quantity], Array], dtype: np.dtype) -> Array:
        return from_ranks(self.guesses(quantities, dtype) + misses, dtype)

    def to_bytes(self) -> bytes:
        return wire.uint(2 + self.quantity) + pack_reals(
            np.array([self.factor, self.offset, self.period, self.low])
        )


@dataclass(frozen=True, eq=False)
class Timed:
    """A clock in the rows' own order, less each laser's `delays`. It is `coded` apart from the series."""

    form: Form
    delays: Array
    coded: bytes

    def walk(self, coder: Coder, clock: Array, shots: Shots) -> None:
        walk_clock(coder, clock, shots.lasers, len(self.delays), np.diff(shots.ticks, prepend=0), _NEVER)

    def values(self, shots: Shots, dtype: np.dtype) -> Array:
        clock = np.zeros(len(shots.lasers), np.int64)
        self.walk(arithmetic.reader(self.coded), clock, shots)
        return self.form.values(clock + self.delays[shots.lasers], dtype)

    def to_bytes(self) -> bytes:
        delays = packing.pack(packing.folded(self.delays))
        return wire.uint(1) + form_bytes(self.form) + delays + wire.blob(self.coded)

    @classmethod
    def read(cls, reader: wire.Reader, form: Form, lasers: int) -> Self:
        return cls(form, packing.unfolded(packing.unpack(reader, lasers)), reader.blob())


Coding = Measured | Derived | Timed


def read_coding(reader: wire.Reader, dtype: np.dtype, rows: int, lasers: int) -> Coding:
    if (kind := reader.uint(1 + len(Quantity))) < 2:
        form = read_form(reader, dtype, rows)
        return Timed.read(reader, form, lasers) if kind else Measured(form)
    return Derived(Quantity(kind - 2), *unpack_reals(reader, 4).tolist())
