"""Point cloud files, chosen by suffix.

Each format is one module, imported on first use, with two functions:

    read(path, points_only) -> Cloud
    write(file, cloud, name) -> None      # `name` is the file's name in lower case

They raise `InputError` without the path, which is added here.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from o3d_nir.cloud import AXES, Cloud, Source
from o3d_nir.errors import InputError
from o3d_nir.files import PathLike, atomic_output, reporting
from o3d_nir.formats import labels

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


def read(path: PathLike, *, points_only: bool = False) -> Cloud:
    """The cloud in a file, with the labels of its side file if it has one.

    A file that holds more than a table of numbers, such as a mesh, is refused unless `points_only`
    allows the rest to be dropped.
    """
    path = Path(path)
    with reporting("read", path), _naming("read", path):
        with path.open("rb") as file:
            start = file.read(32)
        module = _module(path)
        if not start:
            raise InputError("the file is empty")
        for signatures, kind in _SIGNATURES.items():
            if start.startswith(signatures) and _MODULES.get(kind) != _MODULES[path.suffix.lower()]:
                raise InputError(f"it is a {kind} file, whatever its suffix says; rename or convert it")
        return labels.attach(module.read(path, points_only), path)


def write(path: PathLike, cloud: Cloud, *, force: bool = False) -> None:
    """Write a cloud, atomically. A field whose values the format cannot hold is refused."""
    path = Path(path)
    with ExitStack() as outputs:
        file = outputs.enter_context(atomic_output(path, force))
        with _naming("write", path):
            cloud, side = labels.detach(cloud, path)
            _module(path).write(file, cloud, path.name.lower())
        if side:
            file.flush()  # a full disk must show before the labels are in place
            side.path.parent.mkdir(exist_ok=True)
            outputs.enter_context(atomic_output(side.path, force)).write(side.data)


def check_writable(path: PathLike, dtypes: Iterable[tuple[str, np.dtype]] = ()) -> None:
    """Refuse, before any work, an unknown suffix or a field (as in `Cloud.dtypes`) that has no place there.

    `write` can still refuse a field for its values.
    """
    path = Path(path)
    empty = Cloud(
        {name: np.empty(0, dtype) for name, dtype in (dict.fromkeys(AXES, "f4") | dict(dtypes)).items()}
    )
    with _naming("write", path):
        _module(path).write(io.BytesIO(), labels.detach(empty, path)[0], path.name.lower())


def side_file(path: PathLike) -> Path | None:
    """The label file that `read` takes along with this scan, if there is one."""
    return labels.find(Path(path))


def in_degrees(cloud: Cloud) -> bool:
    """Whether x and y are longitude and latitude, by a LAS file's CRS or a text file's header."""
    return cloud.source.format in ("las", "text") and _load(cloud.source.format).in_degrees(cloud.source)


def reordered(source: Source) -> Source:
    """`source` without what holds only in the original row order: a PCD's shape, a PTS file's scans."""
    if source.format not in ("pcd", "text"):
        return source
    return _load(source.format).reordered(source)


def _module(path: Path) -> ModuleType:
    suffix = path.suffix.lower()
    if suffix not in _MODULES:
        raise InputError(_UNSUPPORTED.get(suffix, f"its suffix is none of {', '.join(SUFFIXES)}"))
    return _load(_MODULES[suffix])


def _load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


@contextmanager
def _naming(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot {action} {path}: {error}") from error
