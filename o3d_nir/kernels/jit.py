"""The one way in which this package compiles a function.

numba drops a cached function when its own file changes, but not when a function that it calls does.
So a kernel may call only kernels of its own file, of this folder or of `entropy`, and the cache's folder is
named after those two folders' contents.
"""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from o3d_nir.machine import cache_folder

_config: Any = numba.config
_njit: Any = numba.njit
_shared = (path for name in ("kernels", "entropy") for path in Path(__file__).parents[1].glob(f"{name}/*.py"))
_sources = b"".join(map(Path.read_bytes, sorted(_shared)))
_cache = cache_folder(_config.CACHE_DIR)
CACHE = _cache and _cache / hashlib.sha256(_sources).hexdigest()[:16]


class _Announcer(event.Listener):
    """Logs the first compilation. numba sends no event for a function that it finds in the cache."""

    def __init__(self) -> None:
        self._announced = Lock()

    def on_start(self, compiling: event.Event) -> None:
        ours = compiling.data["dispatcher"].py_func.__module__.startswith("o3d_nir.")
        if ours and self._announced.acquire(blocking=False):
            outlook = "later runs skip this" if CACHE else "set NUMBA_CACHE_DIR to keep the result"
            logging.getLogger(__name__).warning("o3d-nir: compiling for this machine; %s", outlook)

    def on_end(self, _: event.Event) -> None:
        """Nothing more to tell."""


event.register("numba:compile", _Announcer())


class _QuickCache(FunctionCache):
    """numba's own first imports all that it can compile, which takes half of a small command's time."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, cached on disk, to run without the GIL.

    A kernel cannot allocate, and checks no bounds: its caller does both. In return it counts no
    references, which would cost more than the arithmetic in a loop over voxels.
    """
    dispatcher = _once(_njit(nogil=True, error_model="numpy", _nrt=False)(function))
    if not CACHE:
        return cast(F, dispatcher)
    users_folder, _config.CACHE_DIR = _config.CACHE_DIR, str(CACHE)
    try:
        dispatcher._cache = _QuickCache(function)
    finally:
        _config.CACHE_DIR = users_folder
    return cast(F, dispatcher)


def inline[F: Callable[..., Any]](function: F) -> F:
    """A helper that is compiled into each kernel that calls it, and is not called from Python."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(F, _once(_njit(error_model="numpy", **options)(function)))


def _once(dispatcher: Any) -> Any:
    """Compile one version for all integer arguments. numba would compile another for each constant."""
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(numba.types.unliteral, args)), kws)
    return dispatcher
