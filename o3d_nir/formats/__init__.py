"""Point cloud files, chosen by suffix.

Each format is one module, imported on first use, with two functions:

    read(path, points_only) -> Table
    write(file, table, name) -> None      # `name` is the file's name in lower case

Both work a block of rows at a time. They raise `InputError` without the path, which is added here.
"""

import io
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from types import ModuleType
from typing import BinaryIO, cast

import numpy as np

from o3d_nir.cloud import AXES, Cloud, Source
from o3d_nir.errors import InputError
from o3d_nir.files import PathLike, atomic_output, check_output, reporting
from o3d_nir.formats import labels
from o3d_nir.formats.columns import Blocks
from o3d_nir.formats.table import Table, empty

_MODULES = {
    ".ply": "ply",
    ".pcd": "pcd",
    ".las": "las",
    ".laz": "las",
    ".bin": "kitti",
    ".txt": "text",
    ".xyz": "text",
    ".pts": "text",
    ".csv": "text",
    ".npy": "npy",
}
SUFFIXES = tuple(_MODULES)

_UNSUPPORTED = {
    **dict.fromkeys(
        (".gz", ".xz", ".bz2", ".zst", ".zip", ".7z"), "packed files are not supported; unpack it"
    ),
    ".e57": "E57 is not supported; convert it first, as with `pdal translate scan.e57 scan.laz`",
    ".ptx": "PTX is not supported; convert it first, as with `pdal translate scan.ptx scan.laz`",
}
# KITTI scans and text have no signature, and would take any bytes for points.
_SIGNATURES = {
    (b"ply\n", b"ply\r"): ".ply",
    (b"# .PCD v", b"VERSION .", b"VERSION 0."): ".pcd",
    (b"LASF",): ".las",
    (b"\x93NUMPY",): ".npy",
    (b"ASTM-E57",): ".e57",
    (b"CCB2",): "CloudCompare",
    (b"PK\x03\x04",): ".zip",
    (b"\xfd7zXZ\x00",): ".xz",
    (b"version https://git-lfs",): "Git LFS pointer",
}


def open_table(path: PathLike, *, points_only: bool = False, keeps_rest: bool = False) -> Table:
    """The cloud in a file, with the labels of its side file if it has one, to be read in pieces.

    A file that holds more than a table of numbers, such as a mesh, is refused unless `points_only`
    allows the rest to be dropped, or the caller `keeps_rest` itself.
    """
    path = Path(path)
    with _naming("read", path):
        version, module = _version(path), _identify(path)
        table = labels.attach(module.read(path, points_only), path)
        if table.beyond and not (points_only or keeps_rest):
            raise InputError(
                f"it holds more than points ({table.beyond}); pass --points-only to drop the rest"
            )

    def blocks() -> Blocks:
        with _naming("read", path):
            for block in table.blocks():
                if _version(path) != version:
                    raise InputError("it changed while it was being read")
                yield block

    return replace(table, blocks=blocks)


def read(path: PathLike, *, points_only: bool = False) -> Cloud:
    """`open_table`, in one piece."""
    table = open_table(path, points_only=points_only)
    try:
        return table.whole()
    except MemoryError as error:
        raise InputError(f"cannot read {path}: its {table.rows:,} rows do not fit in memory") from error


def write(path: PathLike, cloud: Cloud, *, force: bool = False) -> None:
    """Write a cloud, atomically. A field whose values the format cannot hold is refused."""
    _write(Path(path), Table.of(cloud), force)


def write_pieces(
    path: PathLike, pieces: Iterable[Cloud], rows: int | None = None, *, force: bool = False
) -> int:
    """Write what `write` would for the pieces joined, and give the number of rows.

    `pieces` is consumed once. Where its `rows` are not known, or the format must see every value before it
    writes one, the pieces wait in an unnamed file beside `path`.
    """
    path = Path(path)
    check_output(path, force)
    with reporting("write", path), _scratch(path) as spool:
        table = Table.passing(pieces, rows, spool)
        _write(path, table, force)
    return table.rows


def check_writable(path: PathLike, dtypes: Iterable[tuple[str, np.dtype]] = ()) -> None:
    """Refuse, before any work, an unknown suffix or a field (as in `Cloud.dtypes`) that has no place there.

    `write` can still refuse a field for its values.
    """
    path, types = Path(path), dict.fromkeys(AXES, np.dtype("f4")) | dict(dtypes)
    table = Table.of(Cloud(empty(types, types.values())))
    with _naming("write", path):
        if labels.destination(table.head, path):
            table = labels.detach(table, path, io.BytesIO())
        _module(path).write(io.BytesIO(), table, path.name.lower())


def side_file(path: PathLike) -> Path | None:
    """The label file that `read` takes along with this scan, if there is one."""
    return labels.find(Path(path))


def in_degrees(cloud: Cloud) -> bool:
    """Whether x and y are longitude and latitude, by a LAS file's CRS or by the names in another's header."""
    kind = cloud.source.format
    if kind in ("ply", "pcd", "npy", "text"):
        return bool(_load(kind).NOTES.unpack(cloud.source).spelling.get("x", "").lower().startswith("lon"))
    return kind == "las" and _load(kind).in_degrees(cloud.source)


def reordered(source: Source) -> Source:
    """`source` without what holds only in the original row order: a PCD's shape, a PTS file's scans."""
    if source.format not in ("pcd", "text"):
        return source
    return _load(source.format).reordered(source)


def _write(path: Path, table: Table, force: bool) -> None:
    side = labels.destination(table.head, path)
    if (old := labels.find(path)) and not (side and str(side).lower() == str(old).lower()):
        raise InputError(
            f"cannot write {path}: {old} would be read as its labels; remove it, or write elsewhere"
        )
    if side and side.parent.exists():
        check_output(side, force)
    with ExitStack() as outputs:
        file = outputs.enter_context(atomic_output(path, force))
        if side:
            waiting = outputs.enter_context(_scratch(path))
            table = labels.detach(table, path, waiting)
        with _naming("write", path):
            module = _module(path)
            if table.head.source.format == "las" and module is not _load("las"):
                table = _load("las").in_units(table)
            module.write(file, table, path.name.lower())
        if side:
            file.flush()  # a full disk must show before the labels are in place
            side.parent.mkdir(exist_ok=True)
            waiting.seek(0)
            shutil.copyfileobj(waiting, outputs.enter_context(atomic_output(side, force)))


def _scratch(path: Path) -> BinaryIO:
    """Beside the output, since the system's temporary folder is often small or held in memory."""
    return cast(BinaryIO, TemporaryFile(dir=Path(os.path.realpath(path)).parent))


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _identify(path: Path) -> ModuleType:
    """The module for a file whose first bytes do not contradict its suffix."""
    if not path.is_file():
        raise InputError("it is a folder or a device; name a file")
    module = _module(path)
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise InputError("the file is empty")
    for signatures, kind in _SIGNATURES.items():
        if start.startswith(signatures) and _MODULES.get(kind) != _MODULES[path.suffix.lower()]:
            raise InputError(f"it is a {kind} file, whatever its suffix says; rename or convert it")
    return module


def _module(path: Path) -> ModuleType:
    suffix = path.suffix.lower()
    if suffix not in _MODULES:
        raise InputError(_UNSUPPORTED.get(suffix, f"its suffix is none of {', '.join(SUFFIXES)}"))
    return _load(_MODULES[suffix])


def _load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


@contextmanager
def _naming(action: str, path: Path) -> Iterator[None]:
    with reporting(action, path):
        try:
            yield
        except InputError as error:
            raise InputError(f"cannot {action} {path}: {error}") from error
