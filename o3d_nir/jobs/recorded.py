"""A pipeline's task: one cloud into one stream, with a record of its figures that spares a later run the work.

It lives here so that a worker need not load Open3D-ML.
"""

import filecmp
import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from o3d_nir import formats
from o3d_nir.cloud import Cloud
from o3d_nir.encoder.options import Options
from o3d_nir.errors import InputError, NirError, StreamError
from o3d_nir.files import atomic_output, check_output, is_nir, reporting
from o3d_nir.formats.table import Table
from o3d_nir.jobs.encoding import encode_into, open_table
from o3d_nir.jobs.journal import digest_of_files, digest_of_settings
from o3d_nir.jobs.one_grid import check_grid_of_table
from o3d_nir.jobs.workers import IN_PROCESS, Workers
from o3d_nir.progress import Progress, silent
from o3d_nir.summary import Summary


@dataclass(frozen=True)
class Task:
    """`name` is the stream's, relative to a shelf. `grid_is_shared` if others chose the options' grid."""

    name: str
    source: Path | Cloud
    options: Options
    points_only: bool = False
    grid_is_shared: bool = False

    def key(self) -> str:
        """Stands for the points and the settings, so that no cloud gets another's stream."""
        if isinstance(self.source, Cloud):
            columns = self.source.fields.items()
            content = repr([(name, a.dtype, hashlib.sha256(a.data).hexdigest()) for name, a in columns])
        else:
            side = None if is_nir(self.source) else formats.side_file(self.source)
            content = digest_of_files(filter(None, (self.source, side)))
        return digest_of_settings([self.name, content, self.options, self.points_only])


@dataclass(frozen=True)
class Outcome:
    """Either the figures or the `failure`."""

    summary: Summary | None = None
    reused: bool = False
    failure: str = ""


@dataclass(frozen=True)
class Shelf:
    """A folder of streams, and one of their records. Both paths are absolute."""

    streams: Path
    records: Path

    def find(self, name: str, key: str) -> Summary | None:
        """The figures of the stream `name`, if it is the one that was made under `key`."""
        try:
            kind = tuple[str, Summary]
            digest, summary = msgspec.msgpack.decode((self.records / key).read_bytes(), type=kind)
            return summary if digest == digest_of_files([self.streams / name]) else None
        except (OSError, InputError, msgspec.DecodeError):
            return None

    def record(self, name: str, key: str, summary: Summary) -> None:
        with atomic_output(self.records / key, force=True) as file:
            file.write(msgspec.msgpack.encode((digest_of_files([self.streams / name]), summary)))


@dataclass(frozen=True)
class Recorder:
    """Fills `shelf`. A stream is copied from the first of `stock` that has it, and otherwise encoded."""

    shelf: Shelf
    stock: tuple[Shelf, ...]
    overwrite: bool

    def run(self, task: Task, progress: Progress = silent, pool: Workers = IN_PROCESS) -> Outcome:
        """One bad file must not stop the others."""
        if not self.shelf.records.is_dir():
            raise NirError(f"a worker cannot see {self.shelf.records}; all hosts must share the folders")
        try:
            return self._run(task, progress, pool)
        except (InputError, StreamError) as error:
            return Outcome(failure=str(error))

    def _run(self, task: Task, progress: Progress, pool: Workers) -> Outcome:
        key, target = task.key(), self.shelf.streams / task.name
        target.parent.mkdir(parents=True, exist_ok=True)
        for shelf in self.stock:
            if summary := shelf.find(task.name, key):
                copy_file(shelf.streams / task.name, target, self.overwrite)
                self.shelf.record(task.name, key, summary)
                return Outcome(summary, reused=True)
        check_output(target, self.overwrite)
        source = task.source
        table = Table.of(source) if isinstance(source, Cloud) else open_table(source, task.points_only)
        if task.grid_is_shared and task.options.grid_size:
            check_grid_of_table(table, task.options.grid_size)
        with atomic_output(target, self.overwrite) as file:
            summary = encode_into(file, table, task.options, progress, pool, scratch=target.parent)
        self.shelf.record(task.name, key, summary)
        return Outcome(summary)


def copy_file(source: Path, target: Path, force: bool) -> None:
    """Only `force` replaces a file that differs."""
    if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with reporting("read", source), source.open("rb") as file, atomic_output(target, force) as copy:
            shutil.copyfileobj(file, copy)
