"""Runs independent chunks side by side. The kernels release the GIL, so threads are enough."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba


def parallel_map[T](
    function: Callable[..., T], *arguments: Iterable[Any], on_exit: Callable[[], None] = lambda: None
) -> list[T]:
    """`list(map(function, *arguments))` on NUMBA_NUM_THREADS threads, by default one a core.

    `on_exit` runs before the threads are joined, so that it can tell long calls to stop after Ctrl-C.
    """
    pool = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    try:
        return list(pool.map(function, *arguments))
    finally:
        on_exit()
        pool.shutdown(cancel_futures=True)
