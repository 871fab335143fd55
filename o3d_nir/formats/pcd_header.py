"""A PCD file's header, and the notes that keep it."""

import re
from dataclasses import dataclass, field
from typing import BinaryIO, ClassVar

import numpy as np

from o3d_nir.errors import InputError
from o3d_nir.formats import columns, rows
from o3d_nir.formats.notes import Notes, OneLine

TYPES = {
    (code[0].upper(), code[1]): np.dtype("<" + code)
    for code in ("u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8", "f4", "f8")
}
ENCODINGS = ("binary", "ascii", "binary_compressed")
KEYS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
PADDING = "_"
_LONGEST_HEADER = 1 << 20


@dataclass(frozen=True)
class PcdNotes(Notes):
    FORMAT: ClassVar = "pcd"
    encoding: str = "binary"
    comments: list[OneLine] = field(default_factory=lambda: ["# .PCD v0.7 - Point Cloud Data file format"])
    version: OneLine = "0.7"
    viewpoint: OneLine = "0 0 0 1 0 0 0"
    shape: list[int] = field(default_factory=list)  # width and height, if organised
    arrays: dict[str, int] = field(default_factory=dict)  # each field's COUNT, where above 1
    packed: str = ""  # the packed colour's name and TYPE, as "rgb F"; "no" if the channels were separate
    top_byte: int = 0  # of a packed colour that has no alpha

    def is_valid(self) -> bool:
        return (
            self.encoding in ENCODINGS
            and all(comment.startswith("#") for comment in self.comments)
            and len(self.shape) in (0, 2)
            and all(side >= 0 for side in self.shape)
            and all(1 < count <= columns.MOST_COLUMNS for count in self.arrays.values())
            and re.fullmatch("|no|rgba? [FUI]", self.packed) is not None
            and 0 <= self.top_byte <= 255
        )


@dataclass(frozen=True)
class Field:
    name: str
    dtype: np.dtype
    count: int


def read_header(file: BinaryIO) -> tuple[dict[str, list[str]], list[str], int]:
    """Each key's words, the comments and the number of lines, leaving `file` after the line DATA."""
    header: dict[str, list[str]] = {}
    comments, number = [], 0
    while "DATA" not in header:
        raw = file.readline(_LONGEST_HEADER)
        if not raw or file.tell() > _LONGEST_HEADER:
            raise InputError("its header has no line DATA; it is truncated or not a PCD file")
        number += 1
        line = rows.to_text(raw).lstrip("\ufeff").strip().replace("\r", " ")
        if line.startswith("#"):
            comments.append(line)
        elif line:
            key, *words = line.split()
            key = key.upper().replace("COLUMNS", "FIELDS")  # its name in the oldest files
            if key not in KEYS:
                raise InputError(f"line {number} of its header is not valid PCD: {line[:60]!r}")
            header[key] = words
    return header, comments, number


def _numbers(header: dict[str, list[str]], key: str, default: list[int]) -> list[int]:
    words = header.get(key, list(map(str, default)))
    if len(words) != len(default) or not all(re.fullmatch("[0-9]{1,18}", word) for word in words):
        raise InputError(
            f"its header's {key} should be {len(default)} whole number(s): {' '.join(words)[:60]!r}"
        )
    return list(map(int, words))


def declared_fields(header: dict[str, list[str]]) -> list[Field]:
    names = header.get("FIELDS", [])
    counts = _numbers(header, "COUNT", [1] * len(names))
    kinds, sizes = header.get("TYPE", ["F"] * len(names)), header.get("SIZE", ["4"] * len(names))
    dtypes = [TYPES[key] for key in zip(map(str.upper, kinds), sizes, strict=False) if key in TYPES]
    if not 0 < len(names) == len(kinds) == len(sizes) == len(dtypes) or not any(counts):
        raise InputError("its header does not give a valid SIZE, TYPE and COUNT for each of its FIELDS")
    if sum(counts) > columns.MOST_COLUMNS:
        raise columns.too_wide(sum(counts))
    return [item for item in map(Field, names, dtypes, counts, strict=True) if item.count]


def declared_shape(header: dict[str, list[str]]) -> tuple[int, int]:
    if "POINTS" not in header and "WIDTH" not in header:
        raise InputError("its header gives neither POINTS nor WIDTH")
    (height,) = _numbers(header, "HEIGHT", [1])
    (width,) = _numbers(header, "WIDTH" if "WIDTH" in header else "POINTS", [0])
    (points,) = _numbers(header, "POINTS", [width * height])
    if points and not width * height:  # its writer never set the shape
        return points, 1
    if points != width * height:
        raise InputError(f"its header gives {points:,} POINTS in a shape of {width} x {height}; correct it")
    return width, height
