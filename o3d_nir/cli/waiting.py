"""Tells the user why a command is taking its time."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from o3d_nir.cli.output import say
from o3d_nir.progress import Progress

_PATIENCE, _LONG_WAIT = 10, 300  # seconds


class _Forecast:
    """A `Progress` that says once how long a stage will take, if that is long."""

    def __init__(self) -> None:
        self._starts: dict[str, tuple[float, int] | None] = {}

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        start = self._starts.setdefault(stage, (now, done))
        if done >= total:
            del self._starts[stage]
        elif start and now - start[0] > _PATIENCE and done > start[1]:
            self._starts[stage] = None
            left = (now - start[0]) * (total - done) / (done - start[1])
            if left > _LONG_WAIT:
                say(f"{stage}: about {left // 3600:.0f} h {left % 3600 // 60:.0f} min to go")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """One bar a stage while stderr is a terminal. They vanish at the end. A log gets a forecast instead."""
    if not sys.stderr.isatty():
        yield _Forecast()
        return
    from rich import progress as rich
    from rich.console import Console

    bars = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeElapsedColumn(),
        rich.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=5,
    )
    running: dict[str, rich.TaskID] = {}

    def report(stage: str, done: int, total: int) -> None:
        if stage not in running:
            running[stage] = bars.add_task(stage, total=total)
        bars.update(running[stage], completed=done, total=total)
        if done >= total:
            bars.remove_task(running.pop(stage))

    with bars:
        yield report


_OURS_OR_HOSTS = ("o3d_nir", "open3d", "ml3d")


@contextmanager
def printing_logs() -> Iterator[None]:
    """Entered inside the bars' context, so that the lines appear above them."""
    root, handler = logging.getLogger(), logging.StreamHandler(sys.stdout)
    handler.addFilter(lambda record: record.levelno > logging.INFO or record.name.startswith(_OURS_OR_HOSTS))
    level = root.level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
