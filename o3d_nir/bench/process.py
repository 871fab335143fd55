"""Times a command in a process of its own, or a call in this one."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from o3d_nir.bench.results import OURS
from o3d_nir.errors import InputError, UsageError


@dataclass(frozen=True)
class Cost:
    """What a command took, and what it wrote to stdout and to stderr."""

    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str
    notices: str


def run_command(command: Sequence[object], name: str) -> Cost:
    if sys.platform == "win32":
        raise UsageError("commands can be timed on Linux and macOS only")
    with TemporaryDirectory() as folder:
        figures = Path(folder) / "figures.json"
        stopwatch = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py"), figures]
        done = subprocess.run(
            list(map(str, (*stopwatch, *command))), capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            lines = (done.stderr.strip() or done.stdout.strip() or f"status {done.returncode}").splitlines()
            raise InputError(f"{name} failed: {lines[-1].removeprefix(f'{OURS}: ')}")
        seconds, cpu_seconds, peak_mb = json.loads(figures.read_text())
    return Cost(seconds, cpu_seconds, peak_mb, done.stdout, done.stderr)


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start
