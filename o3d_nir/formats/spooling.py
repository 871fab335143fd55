"""File objects as files. Readers seek and pass more than once, and a pipe allows neither."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from o3d_nir import formats
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import PathLike

_STREAM = b"\x89NIR"
_LAS_FORMAT_AT, _COMPRESSED = 104, 0x80


@contextmanager
def readable(source: PathLike | BinaryIO, format: str | None = None) -> Iterator[PathLike]:
    """A path as it is, or a copy of a file object's rest, with the suffix of its `format`, its name or its
    bytes.
    """
    if isinstance(source, str | os.PathLike):
        if format and Path(source).suffix:
            raise UsageError("--format is for stdin and file objects; a file's suffix tells its format")
        yield source
        return
    with tempfile.TemporaryDirectory() as folder:
        start = source.read(_LAS_FORMAT_AT + 1)
        if not isinstance(start, bytes):
            raise UsageError("open the file in binary mode")
        path = Path(folder, f"input{_suffix(source, format) or _sniffed(start)}")
        with path.open("wb") as copy:
            copy.write(start)
            shutil.copyfileobj(source, copy)
        yield path


@contextmanager
def writable(target: BinaryIO, format: str | None, default: str) -> Iterator[Path]:
    """A path whose file goes to `target` if the block ends well."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"output{_suffix(target, format) or default}")
        yield path
        if len(list(Path(folder).iterdir())) > 1:
            raise InputError("its labels need a file of their own; name a file, or choose another --format")
        with path.open("rb") as file:
            shutil.copyfileobj(file, target)
        target.flush()


def _suffix(file: BinaryIO, format: str | None) -> str:
    name = f"cloud.{format.lstrip('.')}".lower() if format else str(getattr(file, "name", "")).lower()
    found = next((suffix for suffix in (".pcd.bin", ".nir", *formats.SUFFIXES) if name.endswith(suffix)), "")
    if format and not found:
        raise UsageError(f"--format must be one of {' '.join(formats.SUFFIXES)}, not {format!r}")
    return found


def _sniffed(start: bytes) -> str:
    found = (
        suffix
        for marks, suffix in {(_STREAM,): ".nir", **formats.SIGNATURES}.items()
        if start.startswith(marks)
    )
    suffix = next(found, "")
    if suffix not in (".nir", *formats.SUFFIXES):
        raise InputError(
            "the first bytes do not tell the format; name it, as with --format bin or --format xyz"
        )
    return ".laz" if suffix == ".las" and start[-1] & _COMPRESSED else suffix
