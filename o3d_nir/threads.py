"""Runs independent chunks side by side. The kernels release the GIL, so threads are enough."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba

T = TypeVar("T")


def parallel_map(function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """`list(map(function, *arguments))` on NUMBA_NUM_THREADS threads, by default one a core."""
    pool = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    try:
        return list(pool.map(function, *arguments))
    finally:
        pool.shutdown(cancel_futures=True)
