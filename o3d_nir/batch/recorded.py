"""A pipeline's task: one cloud into one stream, with a record of its figures that spares later runs the work.

It lives here so that a worker need not load Open3D-ML.
"""

import filecmp
import hashlib
import shutil
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Self

import msgspec

from o3d_nir import formats
from o3d_nir.batch.manifest import digest_of_files, digest_of_settings
from o3d_nir.batch.one_grid import encode_member
from o3d_nir.cloud import Cloud
from o3d_nir.encoder.files import open_input
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.summary import Summary
from o3d_nir.errors import InputError, NirError, StreamError
from o3d_nir.files import atomic_output, check_output, reporting
from o3d_nir.progress import Progress, silent
from o3d_nir.workers import IN_PROCESS, Workers


@dataclass(frozen=True)
class PipelineTask:
    """The cloud `name` at the rate `setting`. `grid_is_shared` if other clouds had a say in its grid."""

    name: str
    setting: str
    source: Path | Cloud
    options: Options
    points_only: bool = False
    grid_is_shared: bool = False

    def key(self) -> str:
        """Stands for the points and the settings, so that no cloud gets another's stream."""
        if isinstance(self.source, Cloud):
            cloud = self.source
            columns = [
                (name, a.dtype.str, hashlib.sha256(a.data).hexdigest()) for name, a in cloud.fields.items()
            ]
            content = repr((columns, cloud.scaling, cloud.source))
        else:
            content = digest_of_files(filter(None, (self.source, formats.side_file(self.source))))
        return digest_of_settings([self.name, content, self.options, self.points_only])


@dataclass(frozen=True)
class Figures:
    """Those of a `Summary`. `quality` is empty for exact positions and colours."""

    bytes: int
    points: int
    bpp: float
    quality: dict[str, float]
    seconds: float
    notes: tuple[str, ...]

    @classmethod
    def of(cls, summary: Summary) -> Self:
        measured = vars(summary.quality).items() if summary.quality else ()
        quality = {name: float(value) for name, value in measured if isinstance(value, Real)}
        rate = summary.bits_per_point or 0.0
        return cls(summary.bytes, summary.rows_in, rate, quality, summary.seconds, summary.notes)


@dataclass(frozen=True)
class TaskResult:
    """A task's figures, or else its `failure`."""

    name: str
    setting: str
    figures: Figures | None = None
    reused: bool = False
    failure: str = ""


@dataclass(frozen=True)
class StreamStore:
    """Absolute folders of streams and of their records. With `keyed` names, no stream displaces another."""

    streams: Path
    records: Path
    keyed: bool = False

    @classmethod
    def checkpoint(cls, folder: Path) -> Self:
        """A stream holds the networks that were fitted to its cloud, so it is its own checkpoint."""
        return cls(folder.absolute(), folder.absolute() / ".records", keyed=True)

    def stream(self, task: PipelineTask, key: str) -> Path:
        name = f"{task.name}.{key[:12]}" if self.keyed else f"{task.setting or '.'}/{task.name}"
        return self.streams / f"{name}.nir"

    def find(self, task: PipelineTask, key: str) -> Figures | None:
        """The figures of the task's stream, if that is here as it was made."""
        try:
            record = (self.records / key).read_bytes()
            digest, figures = msgspec.msgpack.decode(record, type=tuple[str, Figures])
            return figures if digest == digest_of_files([self.stream(task, key)]) else None
        except OSError, InputError, msgspec.DecodeError:
            return None

    def record(self, task: PipelineTask, key: str, figures: Figures) -> None:
        with atomic_output(self.records / key, force=True) as file:
            file.write(msgspec.msgpack.encode((digest_of_files([self.stream(task, key)]), figures)))


@dataclass(frozen=True)
class Recorder:
    """Fills `store`. A stream is copied from the first of `stock` that has it, and otherwise encoded."""

    store: StreamStore
    stock: tuple[StreamStore, ...]
    overwrite: bool

    def run(self, task: PipelineTask, progress: Progress = silent, pool: Workers = IN_PROCESS) -> TaskResult:
        """One bad file must not stop the others."""
        if not self.store.records.is_dir():
            raise NirError(f"a worker cannot see {self.store.records}; all hosts must share the folders")
        try:
            return TaskResult(task.name, task.setting, *self._run(task, progress, pool))
        except (InputError, StreamError) as error:
            cause = str(error) if task.name in str(error) else f"{task.name}: {error}"
            return TaskResult(task.name, task.setting, failure=cause)

    def _run(self, task: PipelineTask, progress: Progress, pool: Workers) -> tuple[Figures, bool]:
        key = task.key()
        target = self.store.stream(task, key)
        target.parent.mkdir(parents=True, exist_ok=True)
        for store in self.stock:
            if figures := store.find(task, key):
                if store != self.store:
                    copy_file(store.stream(task, key), target, self.overwrite)
                    self.store.record(task, key, figures)
                return figures, True
        path = None if isinstance(task.source, Cloud) else task.source
        check_output(target, self.overwrite, path)
        with open_input(task.source, task.options, task.points_only, target.parent) as given:
            summary = encode_member(
                given,
                target,
                task.options,
                task.grid_is_shared,
                progress,
                pool,
                source=path,
                force=self.overwrite,
                measure=True,
            )
        figures = Figures.of(summary)
        self.store.record(task, key, figures)
        return figures, False


def copy_file(source: Path, target: Path, force: bool) -> None:
    """Only `force` replaces a file that differs."""
    if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with (
            reporting("read", source),
            source.open("rb") as file,
            atomic_output(target, force, source) as copy,
        ):
            shutil.copyfileobj(file, copy)
