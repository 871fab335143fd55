"""What surrounds a table in its file, kept in `Cloud.source` as JSON.

A format declares its notes as a frozen dataclass. Only values that differ from the defaults are stored,
so the plainest file costs no bytes.
"""

import json
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self, get_args, get_origin

from o3d_nir.cloud import Source
from o3d_nir.errors import StreamError


@dataclass(frozen=True)
class Notes:
    """Base of each format's notes. A value is a bool, an int, one line of text, or a list or dict of them."""

    FORMAT: ClassVar[str]
    spelling: dict[str, str] = field(default_factory=dict)  # the file's own names for standard fields

    def is_valid(self) -> bool:
        """Whether values of the right types also make sense."""
        return True

    def pack(self) -> Source:
        defaults = vars(type(self)())
        changed = {name: value for name, value in vars(self).items() if value != defaults[name]}
        data = json.dumps(changed, separators=(",", ":")).encode() if changed else b""
        return Source(self.FORMAT, data)

    @classmethod
    def unpack(cls, source: Source) -> Self:
        """The notes in `source`, which may come from a damaged stream; the defaults for another format's."""
        if source.format != cls.FORMAT or not source.data:
            return cls()
        try:
            values = json.loads(source.data)
        except (ValueError, RecursionError):
            values = None
        kinds = {item.name: item.type for item in fields(cls)}
        if isinstance(values, dict) and all(_is(value, kinds.get(name)) for name, value in values.items()):
            notes = cls(**values)
            if notes.is_valid():
                return notes
        raise StreamError(f"the stream is damaged: its notes on the original {cls.FORMAT} file make no sense")


def _is(value: Any, kind: Any) -> bool:
    if type(value) is not (get_origin(kind) or kind):
        return False
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return all(_is(item, get_args(kind)[-1]) for item in items)
    # A line break would let a comment continue as header or rows.
    return not isinstance(value, str) or not {"\n", "\r"} & set(value)
