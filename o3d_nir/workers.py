"""Where independent tasks run: in this process, in local ones, or on a Dask cluster."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from o3d_nir import extras
from o3d_nir.errors import NirError, UsageError
from o3d_nir.machine import available_memory
from o3d_nir.progress import Progress, silent

_WORKER_BYTES = 5 << 29
"""What a worker takes while it fits networks to a million coloured points."""

_MOST_HELD = 64
"""The most items and results of an ordered map that wait in this process, however large the cluster."""

_PATIENCE = 30  # seconds


@dataclass(frozen=True)
class Workers:
    """An executor, or None for this process. `width` tells how many tasks it can run at once."""

    executor: futures.Executor | None = None
    width: Callable[[], int] = lambda: 1
    local: bool = True

    def map[T, R](
        self, function: Callable[[T], R], items: Iterable[T], *, ordered: bool = True
    ) -> Iterator[R]:
        """Each item's result. Items are drawn only as workers come free, so few are in memory at once."""
        items = iter(items)
        first = list(islice(items, 2))
        # One task cannot use a second process, and here it has all the threads.
        alone = self.local and len(first) < 2
        items = chain(iter(first), items)
        del first
        if self.executor is None or alone:
            yield from map(function, items)
            return
        pending: list[futures.Future[R]] = []
        while True:
            room = min(2 * self.width(), _MOST_HELD) if ordered else 4 * self.width()
            # As a partial, an item is opaque to Dask, which would search it for tasks.
            drawn = islice(items, max(room - len(pending), 0))
            pending += [self.executor.submit(partial(function, item)) for item in drawn]
            if not pending:
                return
            done = pending[0] if ordered else next(futures.as_completed(pending))
            pending.remove(done)
            yield done.result()

    def share[T, R](
        self,
        run: Callable[[T, Progress, Workers], R],
        small: Iterable[T],
        huge: Iterable[T],
        within: Callable[[T], Progress],
    ) -> Iterator[R]:
        """Each file's result.

        A small one is a task; a huge one runs here, and hands its tiles to the workers.
        """
        yield from self.map(partial(_alone, run), small, ordered=False)
        yield from (run(item, within(item), self) for item in huge)


IN_PROCESS = Workers()


def _alone[T, R](run: Callable[[T, Progress, Workers], R], item: T) -> R:
    return run(item, silent, IN_PROCESS)


@contextmanager
def start_workers(workers: int | None = None, scheduler: str | None = None) -> Iterator[Workers]:
    """By default a process for each core that has memory to go with it. They start when they are needed."""
    if workers is not None and (type(workers) is not int or not 1 <= workers <= 1024):
        raise UsageError(f"--workers must be a whole number from 1 to 1024, not {workers!r}")
    if scheduler is not None and workers is not None:
        raise UsageError("--workers cannot be combined with --scheduler, which has its own workers")
    if workers == 1:
        yield IN_PROCESS
        return
    with _local(workers) if scheduler is None else _cluster(scheduler) as pool:
        yield pool


@contextmanager
def _local(workers: int | None) -> Iterator[Workers]:
    import loky
    import numba

    cores = min(loky.cpu_count(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    count = workers or min(cores, available_memory() // _WORKER_BYTES)
    if count < 2:
        yield IN_PROCESS
        return
    threads = str(max(cores // count, 1))
    env = {f"{pool}_NUM_THREADS": threads for pool in ("NUMBA", "OMP", "OPENBLAS", "RAYON")}
    # loky would take the loading of torch for a leak, and restart the worker.
    env["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(2 * _WORKER_BYTES)

    def make() -> futures.Executor:
        turn = loky.backend.get_context().Lock()
        return loky.ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(), turn), env=env)

    executor = _Lazy(make)
    try:
        yield Workers(executor, lambda: count)
    except futures.BrokenExecutor as error:
        raise NirError("a worker was killed, perhaps for want of memory; try fewer --workers") from error
    except BaseException:
        executor.close(kill_workers=True)
        raise
    finally:
        executor.close(kill_workers=False)


@dataclass
class _Lazy(futures.Executor):
    """Merely making loky's executor starts a process, which a small file has no use for."""

    make: Callable[[], Any]
    made: Any = None

    def submit[R](self, function: Callable[..., R], /, *args: Any, **keywords: Any) -> futures.Future[R]:
        self.made = self.made or self.make()
        return self.made.submit(function, *args, **keywords)

    def close(self, kill_workers: bool) -> None:
        if self.made:
            self.made.shutdown(kill_workers=kill_workers)


def _follow(parent: int, turn: Any) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed. `turn` is a lock among workers."""
    import psutil

    # One worker says for all that they are compiling.
    logging.getLogger("o3d_nir.kernels.jit").addFilter(lambda _: turn.acquire(False))
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while any(process.pid == parent for process in psutil.Process().parents()):
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    extras.require("cluster", "--scheduler")
    import dask
    import distributed

    # Given no address, Dask would start a cluster of its own.
    if not isinstance(address, str) or ":" not in address:
        raise UsageError(f"--scheduler takes an address such as tcp://127.0.0.1:8786, not {address!r}")
    try:
        client = distributed.Client(address, timeout=_PATIENCE / 3, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--scheduler cannot be {address!r}: {error}") from error
    except OSError as error:
        raise NirError(f"no Dask scheduler answers at {address}") from error

    def width() -> int:
        return max(sum(client.nthreads().values()), 1)

    # A tile travels inside its task, by design.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError as error:
            raise NirError(f"the Dask scheduler at {address} has no workers; start some") from error
        try:
            yield Workers(client.get_executor(pure=False), width, local=False)
        except distributed.KilledWorker as error:
            raise NirError("a task killed several Dask workers, perhaps for want of memory") from error
        except (futures.CancelledError, distributed.comm.CommClosedError) as error:
            raise NirError(f"the Dask scheduler at {address} went away") from error
