"""Point cloud files, chosen by suffix.

Each format is one module, imported on first use, with these functions:

    read(path, points_only) -> Table
    write(file, table, name) -> None      # `name` is the file's name in lower case

Where a file may leave its columns unnamed, `read` takes the user's names too. A format with conventions and
a place for a CRS also has:

    adopt(table, name, crs) -> Table      # what `write` needs, from a table of any source
    crs(source) -> str                    # a definition, as in `crs_text`

They work a block of rows at a time. They raise `InputError` without the path, which is added here.
"""

import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from types import ModuleType
from typing import BinaryIO, cast

import numpy as np

from o3d_nir.cloud import AXES, Cloud, Source
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import PathLike, atomic_output, check_output, reporting
from o3d_nir.formats import crs_text, labels
from o3d_nir.formats.columns import LABEL, Blocks, named_already
from o3d_nir.formats.kitti import KittiNotes
from o3d_nir.formats.table import Table, empty

_MODULES = {
    ".ply": "ply",
    ".pcd": "pcd",
    ".las": "las",
    ".laz": "las",
    ".bin": "kitti",
    ".txt": "text",
    ".xyz": "text",
    ".xyzrgb": "text",
    ".xyzn": "text",
    ".pts": "text",
    ".csv": "text",
    ".npy": "npy",
}
SUFFIXES = tuple(_MODULES)
_MAY_LACK_NAMES, _WITH_CRS = ("kitti", "text", "npy"), ("ply", "pcd", "las", "text")

_UNSUPPORTED = {
    **dict.fromkeys(
        (".gz", ".xz", ".bz2", ".zst", ".zip", ".7z"), "packed files are not supported; unpack it"
    ),
    ".e57": "E57 is not supported; convert it first, as with `pdal translate scan.e57 scan.laz`",
    ".ptx": "PTX is not supported; convert it first, as with `pdal translate scan.ptx scan.laz`",
}
# KITTI scans and text have no signature, and would take any bytes for points.
SIGNATURES = {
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


def open_table(
    path: PathLike,
    *,
    points_only: bool = False,
    keeps_rest: bool = False,
    columns: Sequence[str] | None = None,
) -> Table:
    """The cloud in a file, with the labels of its side file if it has one, to be read in pieces.

    A file that holds more than a table of numbers, such as a mesh, is refused unless `points_only`
    allows the rest to be dropped, or the caller `keeps_rest` itself. Only such a caller gets a table that
    has a `doubt`. `columns` names those of a .bin, of text without a header or of a plain .npy.
    """
    path = Path(path)
    if columns is not None and (isinstance(columns, str) or not columns or not all(columns)):
        raise UsageError("columns must be a list of names, none of them empty, such as x, y, z, intensity")
    with _naming("read", path):
        version, module = _version(path), _identify(path)
        if columns and not may_lack_names(path):
            raise named_already()
        table = module.read(path, points_only, columns) if columns else module.read(path, points_only)
        if table.doubt and not keeps_rest:
            raise InputError(table.doubt)
        table = labels.attach(table, path)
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


def read(path: PathLike, *, points_only: bool = False, columns: Sequence[str] | None = None) -> Cloud:
    """`open_table`, in one piece."""
    table = open_table(path, points_only=points_only, columns=columns)
    try:
        return table.whole()
    except MemoryError as error:
        raise InputError(f"cannot read {path}: its {table.rows:,} rows do not fit in memory") from error


def write(path: PathLike, cloud: Cloud, *, force: bool = False) -> None:
    """Write a cloud, atomically. A field whose values the format cannot hold is refused."""
    write_table(Path(path), Table.of(cloud), force=force)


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
        write_table(path, table, force=force)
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
        _write_table(io.BytesIO(), table, path)


def may_lack_names(path: PathLike) -> bool:
    """Whether the format is one that `columns` applies to."""
    return _MODULES.get(Path(path).suffix.lower()) in _MAY_LACK_NAMES


def side_file(path: PathLike) -> Path | None:
    """The label file that `read` takes along with this scan, if there is one."""
    return labels.find(Path(path))


def crs(source: Source) -> str:
    """A short name of the coordinate reference system, such as "EPSG:2992"; empty if there is none."""
    return crs_text.short_name(_crs(source))


def crs_data(source: Source) -> bytes:
    """Its whole definition, which is the same in every format that carries it."""
    return _crs(source).encode(errors="replace")


def units(cloud: Cloud) -> dict[str, object]:
    """For each field whose numbers need the file's header, a value that is equal if they mean the same."""
    return dict(_load("las").units(cloud)) if cloud.source.format == "las" else {}


def in_degrees(cloud: Cloud) -> bool:
    """Whether x and y are longitude and latitude, by the CRS or by the names in the file's header."""
    kind = cloud.source.format
    spelling = (
        _load(kind).NOTES.unpack(cloud.source).spelling if kind in ("ply", "pcd", "npy", "text") else {}
    )
    return bool(spelling.get("x", "").lower().startswith("lon")) or crs_text.in_degrees(_crs(cloud.source))


def reordered(source: Source) -> Source:
    """`source` without what holds only in the original row order: a PCD's shape, a PTS file's scans."""
    if source.format not in ("pcd", "text"):
        return source
    return _load(source.format).reordered(source)


def write_table(path: Path, table: Table, *, force: bool = False, source: PathLike | None = None) -> None:
    """As `write`. `source` is the file that the table comes from, as for `atomic_output`."""
    is_column = path.suffix.lower() == ".bin" and LABEL in KittiNotes.unpack(table.head.source).columns
    side = None if is_column else labels.destination(table.head, path)
    labels.check_place(path, side, force)
    with ExitStack() as outputs:
        file = outputs.enter_context(atomic_output(path, force, source))
        if side:
            waiting = outputs.enter_context(_scratch(path))
            table = labels.detach(table, path, waiting)
        with _naming("write", path):
            _write_table(file, table, path)
        if side:
            file.flush()  # a full disk must show before the labels are in place
            side.parent.mkdir(exist_ok=True)
            waiting.seek(0)
            shutil.copyfileobj(waiting, outputs.enter_context(atomic_output(side, force, source)))


def _write_table(file: BinaryIO, table: Table, path: Path) -> None:
    module, name, source = _module(path), path.name.lower(), table.head.source
    kind = _MODULES[path.suffix.lower()]
    if source.format == "las" != kind:
        table = _load("las").in_units(table)
    if kind in _WITH_CRS:
        table = module.adopt(table, name, _crs(source))
    module.write(file, table, name)


def _crs(source: Source) -> str:
    return str(_load(source.format).crs(source)) if source.format in _WITH_CRS else ""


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
    for signatures, kind in SIGNATURES.items():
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
