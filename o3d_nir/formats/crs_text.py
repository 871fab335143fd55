"""A coordinate reference system as one line of text, its *definition*, which any format's comments can hold.

It is WKT, or else `GeoTIFF` and a JSON object of each key's number and value: a code, a list of doubles or
a string.
"""

import json
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

import msgspec

_Short = Annotated[int, msgspec.Meta(ge=0, le=0xFFFF)]
Keys = dict[_Short, _Short | list[float] | str]
# The numbers of GeoTIFF's three tags, which LAS gives its records too.
DIRECTORY, DOUBLES, STRINGS = 34735, 34736, 34737
_MODEL, _GEOGRAPHIC, _PROJECTED, _VERTICAL = 1024, 2048, 3072, 4096
_CITATIONS = (3073, 1026, 2049)
_GEOGRAPHIC_MODEL, _USER_DEFINED = 2, 32767
_GEOTIFF = "GeoTIFF "
_WKT = re.compile(r'\w+\s*[\[(]\s*(?:"([^"]*)"|\w+\s*[\[(])')
_COMMENT = re.compile(r"\s*(?:comment|#) crs: (.*)")
# Open3D reads lines of 1,024 bytes at most, and a comment may lose the blanks at its end.
_PIECE = re.compile(r".{0,200}\S")


def of_wkt(data: bytes) -> str:
    text = re.sub(r"\s*[\r\n]\s*", "", data.split(b"\0")[0].decode(errors="replace")).strip()
    return text if _WKT.match(text) else ""


def of_geotiff(directory: bytes, doubles: bytes, strings: bytes) -> str:
    numbers = struct.unpack_from(f"<{len(doubles) // 8}d", doubles)
    found: Keys = {}
    for key, tag, count, at in struct.iter_unpack("<4H", directory[8 : len(directory) // 8 * 8]):
        places = {0: at, DOUBLES: list(numbers[at : at + count]), STRINGS: strings[at : at + count]}
        if key and (value := places.get(tag)) is not None:
            found[key] = value.decode("latin-1") if isinstance(value, bytes) else value  # type: ignore[assignment]
    return _GEOTIFF + json.dumps(found, sort_keys=True, separators=(",", ":")) if found else ""


def geotiff_tags(definition: str) -> dict[int, bytes]:
    """What `of_geotiff` took; nothing if the definition is WKT."""
    entries, doubles, strings = [], b"", b""
    for key, value in _keys(definition).items():
        if isinstance(value, int):
            entries.append((key, 0, 1, value))
        elif isinstance(value, str):
            entries.append((key, STRINGS, len(value), len(strings)))
            strings += value.encode("latin-1", "replace")
        else:
            entries.append((key, DOUBLES, len(value), len(doubles) // 8))
            doubles += struct.pack(f"<{len(value)}d", *value)
    directory = b"".join(struct.pack("<4H", *entry) for entry in [(1, 1, 0, len(entries)), *entries])
    return {DIRECTORY: directory, DOUBLES: doubles, STRINGS: strings} if entries else {}


def to_comments(definition: str, mark: str) -> list[str]:
    return [f"{mark} crs: {piece}" for piece in _PIECE.findall(definition)]


def of_comments(comments: Iterable[str]) -> str:
    text = "".join(match[1].rstrip() for match in map(_COMMENT.match, comments) if match)
    return text if _WKT.match(text) or _keys(text) else ""


def short_name(definition: str) -> str:
    """The EPSG code of the whole system, or else its name."""
    if match := _WKT.match(definition):
        code = re.search(r'(?:AUTHORITY|ID)\s*[\[(]"EPSG",\s*"?(\d+)"?\s*[\])]\s*[\])]$', definition)
        named = re.search('"([^"]+)"', definition)
        return f"EPSG:{code[1]}" if code else match[1] or (named[1] if named else "unnamed")
    keys = _keys(definition)
    codes = [keys.get(_GEOGRAPHIC if in_degrees(definition) else _PROJECTED), keys.get(_VERTICAL)]
    known = [str(code) for code in codes if isinstance(code, int) and 0 < code < _USER_DEFINED]
    if str(codes[0]) in known:
        return "EPSG:" + "+".join(known)
    names = (str(keys.get(key, "")).strip("|\0 ") for key in _CITATIONS)
    return next(filter(None, names), "user-defined" if keys else "")


def in_degrees(definition: str) -> bool:
    if keys := _keys(definition):
        if _MODEL in keys:
            return keys[_MODEL] == _GEOGRAPHIC_MODEL
        return _GEOGRAPHIC in keys and _PROJECTED not in keys
    text = re.sub(r'"[^"]*"', "", definition.upper())
    # The outermost system comes first, also inside a compound one; a projected one wraps its datum's.
    kind = re.search(r"\b(PROJ|GEOG|GEOD|GEOC|LOCAL|ENG)[A-Z_]{2,11}\s*[\[(]", text)
    return kind is not None and (kind[1] == "GEOG" or (kind[1] == "GEOD" and "ELLIPSOIDAL" in text))


def _keys(definition: str) -> Keys:
    if definition.startswith(_GEOTIFF):
        with suppress(ValueError, RecursionError, msgspec.ValidationError):
            return msgspec.convert(json.loads(definition.removeprefix(_GEOTIFF)), Keys, str_keys=True)
    return {}
