"""What this process may use of its machine: memory, a cache folder and threads."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from o3d_nir.errors import UsageError

MEMORY_SETTING = "O3D_NIR_MEMORY_GIB"

# For cgroup versions 2 and 1, by controller: the limit, the use, and the part of that which can be reclaimed.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def total_memory(root: Path = Path("/")) -> int:
    """In bytes."""
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _cgroups(root))])


def available_memory(root: Path = Path("/")) -> int:
    """The bytes that can still be taken without swapping, or being killed."""
    import psutil

    return min([psutil.virtual_memory().available, *(max(limit - used, 0) for limit, used in _cgroups(root))])


def table_limit() -> int:
    """The bytes of the largest table that is decoded into memory: three quarters of it, unless set."""
    if not (setting := os.environ.get(MEMORY_SETTING)):
        return total_memory() * 3 // 4
    try:
        return int(float(setting) * 2**30)
    except ValueError, OverflowError:
        raise UsageError(f"{MEMORY_SETTING} must be a number of GiB, not {setting!r}") from None


def cache_folder(preferred: str = "") -> Path | None:
    """The first that can be written: `preferred`, the user's cache, or a private temporary folder."""
    for folder in [Path(preferred)] * bool(preferred) + [user_cache_path("o3d-nir")]:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    with suppress(OSError, AttributeError):  # Windows has no getuid
        private = Path(tempfile.gettempdir(), f"o3d-nir-{os.getuid()}")
        private.mkdir(0o700, exist_ok=True)
        # Compiled code is loaded from it, so it must not be one that somebody else prepared.
        status = private.lstat()
        if status.st_uid == os.getuid() and status.st_mode == 0o40700:
            return private
    return None


def _cgroups(root: Path) -> Iterator[tuple[int, int]]:
    """The memory limit and use of this process's cgroup, and of each above it, where there is a limit."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit, use, reclaimable = _CGROUP_FILES[controller]
        group = Path(name.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controller / part for part in (group, *group.parents)):
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                used = int((folder / use).read_text()) - int(counts.get(reclaimable, 0))
                yield int((folder / limit).read_text()), used


def parallel_map[T](
    function: Callable[..., T], *arguments: Iterable[Any], on_exit: Callable[[], None] = lambda: None
) -> list[T]:
    """`list(map(function, *arguments))` on NUMBA_NUM_THREADS threads, by default one a core.

    `on_exit` runs before the threads are joined, so that it can tell long calls to stop after Ctrl-C.
    """
    import numba

    pool = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, initializer=_plain_floats)  # type: ignore[attr-defined]
    try:
        return list(pool.map(function, *arguments))
    finally:
        on_exit()
        pool.shutdown(cancel_futures=True)


def _plain_floats() -> None:
    """A thread inherits how its parent rounds. One that flushes denormals, as torch can, decodes wrongly."""
    if sys.platform == "linux":
        ctypes.CDLL(None).fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV
