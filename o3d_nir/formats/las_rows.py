"""Where each field lies in a LAS row: laspy's point formats, then the extra bytes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import laspy
import numpy as np
from laspy.point.dims import get_sub_fields_dict

from o3d_nir.cloud import Array
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, rows
from o3d_nir.formats.las_header import EXTRA_BYTES, Envelope
from o3d_nir.formats.storage import Cell

_LEGACY_FORMATS, _MODERN_FORMATS = range(6), range(6, 11)
_DESCRIPTOR = np.dtype(
    [
        ("reserved", "V2"),
        ("type", "u1"),
        ("options", "u1"),
        ("name", "S32"),
        ("unused", "V4"),
        ("no_data", "V24"),
        ("range", "V48"),
        ("scale", "<f8", 3),
        ("offset", "<f8", 3),
        ("description", "S32"),
    ]
)
_EXTRA_TYPES = [np.dtype(f"<{code}") for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
_HAS_NO_DATA, _HAS_RANGE, _HAS_SCALE, _HAS_OFFSET = (
    0b1,
    0b110,
    0b1000,
    0b10000,
)  # bits of a descriptor's options
_MOST_EXTRAS = 0xFFFF // _DESCRIPTOR.itemsize


@dataclass(frozen=True)
class Slot:
    """A field's place: a member of the row, or the bits `mask` of one."""

    member: str
    dtype: np.dtype
    mask: int = 0

    @property
    def shift(self) -> int:
        return (self.mask & -self.mask).bit_length() - 1

    def get(self, block: Array) -> Array:
        return (block[self.member] & self.mask) >> self.shift if self.mask else block[self.member]

    def put(self, block: Array, values: Array) -> None:
        block[self.member] = block[self.member] | values << self.shift if self.mask else values

    def hold(self, name: str, column: Array) -> Array:
        held = columns.held_as(name, column, [self.dtype], "LAS")
        if self.mask and held.max(initial=0) > self.mask >> self.shift:
            raise InputError(f"LAS cannot hold {name} above {self.mask >> self.shift}; {columns.LEAVE_OUT}")
        return held


@dataclass(frozen=True)
class Extra:
    """Extra bytes: one value a point or several, under the descriptor that the file gave them, if any."""

    names: list[str]
    dtype: np.dtype
    descriptor: bytes

    @property
    def scales(self) -> dict[str, tuple[float, float]]:
        """The scale and offset of each name, if the descriptor gives any."""
        (entry,) = np.frombuffer(self.descriptor or bytes(_DESCRIPTOR.itemsize), _DESCRIPTOR)
        options = entry["options"] if entry["type"] else 0
        scales = entry["scale"] if options & _HAS_SCALE else np.ones(3)
        offsets = entry["offset"] if options & _HAS_OFFSET else np.zeros(3)
        pairs = zip(self.names, zip(scales, offsets, strict=True), strict=False)
        return {name: pair for name, pair in pairs if pair != (1, 0)}

    @property
    def no_data(self) -> dict[str, float]:
        """The stored value that marks a missing one, for each name, if the descriptor gives any."""
        (entry,) = np.frombuffer(self.descriptor or bytes(_DESCRIPTOR.itemsize), _DESCRIPTOR)
        if not (entry["type"] and entry["options"] & _HAS_NO_DATA):
            return {}
        marks = np.frombuffer(entry["no_data"].tobytes(), f"<{self.dtype.kind}8")
        return dict(zip(self.names, marks.tolist(), strict=False))


@dataclass(frozen=True)
class RowLayout:
    point_format: int
    extras: list[Extra]

    @classmethod
    def of(cls, envelope: Envelope, *, first_only: bool = False) -> Self:
        """The layout that a file declares. LAS allows one record of extra bytes, but programs add more."""
        number = envelope.point_format
        if number > _MODERN_FORMATS[-1]:
            raise InputError(f"point format {number} is not a known one")
        taken = set(_standard_slots(number))
        spare = int(envelope.header["row_size"]) - laspy.PointFormat(number).size
        extras: list[Extra] = []
        for record in envelope.find_all(EXTRA_BYTES)[: 1 if first_only else None] if spare else ():
            if extras and not _is_whole(record.data):
                break
            more = list(_described(record.data, set(taken)))
            size = sum(extra.dtype.itemsize * len(extra.names) for extra in more)
            if extras and size > spare:  # a stale copy
                break
            taken.update(name for extra in more for name in extra.names)
            extras, spare = extras + more, spare - size
        if spare < 0:
            raise InputError("its header's row size is too small for the fields that it declares")
        if spare:
            extras.append(Extra(_free_names("extra_bytes", spare, taken), np.dtype("u1"), b""))
        return cls(number, extras)

    def fitted(self, table: Mapping[str, Array], same_rows: bool) -> Self:
        """The smallest layout of this one's family for `table`, keeping the descriptors that still hold."""
        family = _LEGACY_FORMATS if self.point_format in _LEGACY_FORMATS else _MODERN_FORMATS
        wanted = table.keys() - {name for extra in self.extras for name in extra.names}
        # A larger format is taken only for colour or time: the others would need a later version of LAS.
        limit = max(self.point_format, 3 if family is _LEGACY_FORMATS else 8)
        number = max(family[: limit - family[0] + 1], key=lambda n: len(wanted & _standard_slots(n).keys()))
        rest = {name: column for name, column in table.items() if name not in _standard_slots(number)}
        kept = [
            e for e in self.extras if all(name in rest and rest[name].dtype == e.dtype for name in e.names)
        ]
        covered = {name for extra in kept for name in extra.names}
        added = [_describe(name, column) for name, column in rest.items() if name not in covered]
        if len(kept) + len(added) > _MOST_EXTRAS:
            raise InputError(f"LAS holds at most {_MOST_EXTRAS} extra fields; choose some with --fields")
        extras = [extra if same_rows else _without_range(extra) for extra in kept] + added
        return type(self)(number, sorted(extras, key=lambda extra: not extra.descriptor))

    @cached_property
    def slots(self) -> dict[str, Slot]:
        named = [(name, extra.dtype) for extra in self.extras for name in extra.names]
        extra = {name: Slot(f"extra {index}", dtype) for index, (name, dtype) in enumerate(named)}
        return _standard_slots(self.point_format) | extra

    @cached_property
    def dtype(self) -> np.dtype:
        standard = laspy.PointFormat(self.point_format).dtype().newbyteorder("<").descr
        extra = [(slot.member, slot.dtype) for slot in self.slots.values() if slot.member.startswith("extra")]
        return np.dtype(standard + extra)

    @property
    def cells(self) -> tuple[Cell, ...]:
        fields: dict[str, list[tuple[str, int]]] = {member: [] for member in self.dtype.names or ()}
        for name, slot in self.slots.items():
            fields[slot.member].append((name, max(slot.shift, 0)))
        return tuple(Cell(self.dtype[member].str, tuple(own)) for member, own in fields.items())

    @property
    def extra_size(self) -> int:
        return int(self.dtype.itemsize - laspy.PointFormat(self.point_format).size)

    @property
    def descriptors(self) -> bytes:
        return b"".join(extra.descriptor for extra in self.extras)


def _standard_slots(number: int) -> dict[str, Slot]:
    point_format, packed = laspy.PointFormat(number), get_sub_fields_dict(number)
    dtype = point_format.dtype()
    slots = {
        name: Slot(packed[name][0], np.dtype("u1"), packed[name][1].mask)
        if name in packed
        else Slot(name, dtype[name])
        for name in point_format.dimension_names
    }
    return {name.lower(): slot for name, slot in slots.items()}  # laspy's X, Y and Z


def _is_whole(data: bytes) -> bool:
    """Whether a record is descriptors, each of a known type and of some size."""
    kinds = (data[start + 2 : start + 4] for start in range(0, len(data), _DESCRIPTOR.itemsize))
    return not len(data) % _DESCRIPTOR.itemsize and all(
        any(k) and k[0] <= 3 * len(_EXTRA_TYPES) for k in kinds
    )


def _described(data: bytes, taken: set[str]) -> Iterator[Extra]:
    if not _is_whole(data):
        raise InputError("its record of extra bytes is damaged")
    for start in range(0, len(data), _DESCRIPTOR.itemsize):
        raw = data[start : start + _DESCRIPTOR.itemsize]
        _, kind, options, name, *_ = np.frombuffer(raw, _DESCRIPTOR)[0].item()
        # Type 0 is `options` plain bytes; 1 to 10 are single values, 11 to 20 pairs, 21 to 30 triples.
        count, dtype = (
            ((kind + 9) // 10, _EXTRA_TYPES[(kind - 1) % 10]) if kind else (options, _EXTRA_TYPES[0])
        )
        yield Extra(
            _free_names(rows.to_text(name.split(b"\0")[0]) or "extra_bytes", count, taken), dtype, raw
        )


def _free_names(name: str, count: int, taken: set[str]) -> list[str]:
    """Names for extra bytes, which may be called the same as another field. They are added to `taken`."""
    while not taken.isdisjoint(names := columns.parts_of(name, count)):
        name = f"extra_{name}"
    taken.update(names)
    return names


def _describe(name: str, column: Array) -> Extra:
    spelt = rows.to_bytes(name)
    if not 0 < len(spelt) <= _DESCRIPTOR["name"].itemsize or b"\0" in spelt:
        raise InputError(f"LAS cannot name a field {name!r}, with 32 bytes at most; {columns.LEAVE_OUT}")
    dtype = columns.held_as(name, column, _EXTRA_TYPES, "LAS").dtype
    descriptor = np.zeros((), _DESCRIPTOR)
    descriptor["type"], descriptor["name"] = _EXTRA_TYPES.index(dtype) + 1, spelt
    return Extra([name], dtype, descriptor.tobytes())


def _without_range(extra: Extra) -> Extra:
    """Without the claim to know the smallest and largest value."""
    raw = bytearray(extra.descriptor)
    if raw and raw[2]:
        raw[3] &= ~_HAS_RANGE
    return Extra(extra.names, extra.dtype, bytes(raw))
