"""Output files that appear whole or not at all."""

import os
import secrets
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import BinaryIO

from o3d_nir.errors import InputError, UsageError

PathLike = str | os.PathLike[str]
_DRAFT = ".o3d-nir-*.part"


def is_nir(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".nir"


def without_nir(path: PurePath) -> str:
    return (path.with_suffix("") if is_nir(path.as_posix()) else path).as_posix()


@contextmanager
def reporting(action: str, path: PathLike) -> Iterator[None]:
    """Turn the system's refusal to `action` (read, write) a file into an `InputError` that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {action} {path}: {error.strerror or error}") from error


def check_output(path: PathLike, force: bool = False, source: PathLike | None = None) -> None:
    """Refuse now what `atomic_output` would refuse after the work is done."""
    path = Path(path)
    with reporting("write", path):
        if source and path.exists() and Path(source).exists() and path.samefile(source):
            raise UsageError(f"the output {path} is the input; name another file")
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is a folder or a device; name a file")
        if os.path.lexists(path) and not force:
            raise _exists(path)
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {folder}")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"cannot write {path}: the folder {folder} is read-only")


@contextmanager
def atomic_output(path: PathLike, force: bool = False, source: PathLike | None = None) -> Iterator[BinaryIO]:
    """A binary file that becomes `path` if the block ends well, and vanishes otherwise.

    Only `force` replaces an existing file, which then keeps its permissions. A symbolic link is followed.
    The `source` that it is made from is never replaced, and whoever may not read that may not read this.
    """
    check_output(path, force, source)
    target = Path(os.path.realpath(path))
    with reporting("write", path), _draft(target.parent) as draft:
        with draft.open("r+b") as file:
            mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else _usual_mode(target.parent)
            set_mode(draft, mode, [Path(source)] if source and Path(source).is_file() else [])
            yield file
            file.flush()
            os.fsync(file.fileno())
        if force:
            draft.replace(target)
        else:
            _create(draft, target)


def set_mode(path: Path, mode: int, sources: Iterable[Path]) -> None:
    """Give `path` that mode, less the reading that any of its `sources` denies to the group or to others."""
    for status in map(Path.stat, sources):
        for shift in (0, 3):
            mode &= ~(7 << shift) if not status.st_mode >> shift & 4 else mode
        if (status.st_mode >> 3 ^ status.st_mode) & 4 and path.stat().st_gid != status.st_gid:
            try:
                os.chown(path, -1, status.st_gid)
            except OSError:
                mode &= 0o700
    with suppress(OSError):  # memory cards have no modes
        path.chmod(mode)


def _usual_mode(folder: Path) -> int:
    """That of a new file there. Asking for the umask would change it for the other threads."""
    with _draft(folder, 0o666) as probe:
        return stat.S_IMODE(probe.stat().st_mode)


@contextmanager
def _draft(folder: Path, mode: int = 0o600) -> Iterator[Path]:
    """An empty hidden file beside the target, because a rename is atomic only within one file system.

    It is locked while its process lives, which tells it from one that a killed run left.
    """
    _clear_drafts(folder, int(time.monotonic()))
    while True:
        draft = folder / _DRAFT.replace("*", secrets.token_hex(8))
        try:
            with _locking(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), wait=True):
                if draft.exists():  # or another run cleared it before it was locked
                    yield draft
                    return
        finally:
            draft.unlink(missing_ok=True)


@lru_cache(maxsize=64)
def _clear_drafts(folder: Path, second: int) -> None:
    """At most once a second, since a folder may be large and get many files."""
    for draft in folder.glob(_DRAFT):
        with suppress(OSError), _locking(os.open(draft, os.O_RDWR), wait=False):
            draft.unlink()


@contextmanager
def _locking(descriptor: int, wait: bool) -> Iterator[None]:
    """Closes the file. Windows has no such locks, and itself refuses to remove a file that is open."""
    with ExitStack() as stack:
        stack.callback(os.close, descriptor)
        if sys.platform == "win32":
            stack.close()
        else:
            import fcntl

            with suppress(OSError) if wait else nullcontext():  # a drive without locks keeps its drafts
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB * (not wait))
        yield


def _create(draft: Path, target: Path) -> None:
    """Give `draft` the name `target`, unless someone took that name while it was being written."""
    try:
        os.link(draft, target)
    except OSError:
        if target.exists():
            raise _exists(target) from None
        draft.replace(target)  # memory cards and some network drives have no hard links


def _exists(path: Path) -> InputError:
    return InputError(f"{path} exists; pass --force to replace it")


def dataset_folder(dataset_path: object) -> Path:
    if dataset_path is None or dataset_path == "":
        raise UsageError("name the dataset's folder with --dataset_path, or dataset_path in the config")
    folder = Path(str(dataset_path)).expanduser()
    if not folder.is_dir():
        cause = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"dataset_path must be a folder, but {folder} {cause}")
    return folder
