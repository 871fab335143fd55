"""The section that says how far each field's values may have moved. No value of the table depends on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from o3d_nir import wire
from o3d_nir.bitstream.boxes import FIELD_ERRORS, Extension
from o3d_nir.bitstream.container import Section
from o3d_nir.cloud import Cloud
from o3d_nir.formats import splats


@dataclass(frozen=True)
class FieldErrors:
    """`bounds` are above 0, by the fields' names. With `scaled_rotations`, see `reference`."""

    bounds: dict[str, float] = field(default_factory=dict)
    scaled_rotations: bool = False

    def reference(self, original: Cloud) -> Cloud:
        """The values that the bounds are measured from."""
        scaled = self.scaled_rotations and original.fields.keys() >= set(splats.ROTATION)
        return splats.with_scaled_rotations(original) if scaled else original

    def to_section(self, names: Sequence[str]) -> Section:
        """`names` are all the stream's fields, in order."""
        groups: dict[float, list[int]] = {}
        for number, name in enumerate(names):
            if name in self.bounds:
                groups.setdefault(self.bounds[name], []).append(number)
        lists = (wire.double(bound) + wire.uint(len(group), *group) for bound, group in groups.items())
        shared = wire.uint(self.scaled_rotations, len(groups)) + b"".join(lists)
        return Section(Extension.FIELD_ERRORS, FIELD_ERRORS, shared, skippable=True)

    @classmethod
    def find(cls, sections: Sequence[Section], names: Sequence[str]) -> Self:
        """No bounds, if no section holds any."""
        own = (s for s in sections if (s.task, s.model) == (Extension.FIELD_ERRORS, FIELD_ERRORS))
        if not (section := next(own, None)):
            return cls()
        reader, bounds = wire.Reader(section.shared), dict[int, float]()
        scaled_rotations = bool(reader.uint(1))
        for _ in range(reader.uint(len(names))):
            bound = reader.double()
            wire.require(0 < bound < math.inf, "a field's error bound is no number above 0")
            bounds |= {reader.uint(len(names) - 1): bound for _ in range(reader.uint(len(names)))}
        reader.finish()
        return cls({names[number]: bounds[number] for number in sorted(bounds)}, scaled_rotations)
