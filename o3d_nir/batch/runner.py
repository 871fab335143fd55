"""Turns the files of one folder into those of another, each as a task of its own, and resumes.

A task writes into a folder of its own. Only this process gives outputs their names, so a task that Dask
repeats, or that outlives a killed run, harms nothing.
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from o3d_nir.batch.archive import not_as_archived
from o3d_nir.batch.manifest import Manifest, ManifestEntry, digest_of_files, digest_of_text
from o3d_nir.batch.survey import WORK, Tree
from o3d_nir.errors import InputError, NirError, UsageError
from o3d_nir.files import atomic_output, reporting, set_mode
from o3d_nir.machine import parallel_map
from o3d_nir.progress import Progress, silent
from o3d_nir.workers import IN_PROCESS, Workers

_NOT_THE_FILES_FAULT = (UsageError, futures.BrokenExecutor, futures.CancelledError)

Convert = Callable[[Path, Path, Progress, Workers], Sequence[str]]
"""Makes the second file, and any side file, from the first. Returns sentences on it for the user."""


class Unreadable(InputError):
    """A file is not the cloud that its name promises."""


@dataclass(frozen=True)
class Item:
    """`paths` are the file `name` and its side file. With no `convert`, it is copied.

    A `huge` file is converted from this process, which hands its tiles to the workers. One that `falls_back`
    is copied if it cannot be converted. `digest` is what an archive's journal says that the file holds.
    """

    name: str
    output: str
    paths: tuple[Path, ...]
    convert: Convert | None = None
    settings: str = ""
    huge: bool = False
    falls_back: bool = False
    digest: str = ""


@dataclass(frozen=True)
class FolderSummary:
    """The counts are of files, and the bytes are of those that this run coded."""

    coded: int = 0
    copied: int = 0
    up_to_date: int = 0
    failures: tuple[str, ...] = ()
    bytes_in: int = 0
    bytes_out: int = 0
    seconds: float = 0.0
    notes: tuple[str, ...] = ()
    replaced: int = 0  # of the coded and the copied, those that had an output already


class _Made(NamedTuple):
    """`outputs` has the digest of each file that lies in `folder`. A copy may come with a `failure`."""

    item: Item
    folder: Path
    content: str = ""
    outputs: dict[str, str] = {}  # noqa: RUF012
    failure: str = ""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class FolderRun:
    """`source` and `target` are absolute. `guard` may refuse, before any work, that an item is made."""

    source: Path
    target: Path
    journal: Manifest
    force: bool
    grid_size: float | None = None
    guard: Callable[[Item], None] = lambda _: None

    def run(
        self,
        tree: Tree,
        items: Sequence[Item],
        stage: str,
        progress: Progress,
        pool: Workers,
        finish: Callable[[], None],
    ) -> FolderSummary:
        """`finish` is called once the outputs are in place, while no other run can write."""
        start = time.perf_counter()
        _refuse_collisions(tree, items)
        left = [
            item for item, done in zip(items, parallel_map(self._is_done, items), strict=True) if not done
        ]
        for item in left:
            self._check_free(item, item.output)
            self.guard(item)
        summary = FolderSummary(up_to_date=len(items) - len(left), failures=tuple(tree.failures))
        sizes = {item.name: sum(map(_size, item.paths)) for item in left}
        done, total = 0, max(sum(sizes.values()), 1)
        owners = {item.output: item.name for item in items}

        def within(item: Item) -> Progress:
            return lambda _, step, steps: progress(
                stage, done + sizes[item.name] * step // (steps + 1), total
            )

        with self._work_folder(tree) as work:
            progress(stage, 0, total)
            small, huge = ([item for item in left if item.huge == kind] for kind in (False, True))
            for made in pool.share(partial(_make, work), small, huge, within):
                failures = [made.failure]
                try:
                    summary = self._adopt(made, owners, summary, sizes[made.item.name])
                except InputError as error:
                    failures.append(str(error))
                if made.item.name not in self.journal.records:
                    self.journal.add(ManifestEntry(made.item.name, self._origin, "", "", {}))
                summary = replace(summary, failures=(*summary.failures, *filter(None, failures)))
                shutil.rmtree(made.folder, ignore_errors=True)
                done += sizes[made.item.name]
                progress(stage, done, total)
            finish()
            self.journal.tidy()
        progress(stage, total, total)
        return replace(
            summary,
            failures=tuple(sorted(summary.failures)),
            notes=tuple(sorted(summary.notes)),
            seconds=time.perf_counter() - start,
        )

    @property
    def _origin(self) -> str:
        return digest_of_text(str(self.source.resolve()))

    def _is_done(self, item: Item) -> bool:
        record = self.journal.records.get(item.name)
        try:
            return bool(
                record
                and (record.settings, record.content) == (item.settings, digest_of_files(item.paths))
                and item.digest in ("", record.content)
                and all(
                    digest_of_files([self.target / name]) == digest for name, digest in record.outputs.items()
                )
            )
        except InputError:
            return False

    def _check_free(self, item: Item, name: str) -> None:
        """Only what a run on this same input folder wrote is replaced unasked."""
        path = self.target / name
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if self.force or not os.path.lexists(path):
            return
        record = self.journal.written.get((name, digest_of_files([path])))
        if not record and name.endswith(".nir") and item.convert:  # nobody edits a stream: it is damaged
            record = self.journal.records.get(item.name)
        if not record or record.name != item.name:
            raise InputError(
                f"{path} exists, and is not as an earlier run left it; pass --force to replace it"
            )
        if record.origin != self._origin:
            raise InputError(f"{path} was made from another folder; pass --force to replace it")

    def _check_spare(self, path: Path, record: ManifestEntry, made: _Made) -> None:
        """An earlier output may be all that is left of a file that has since been damaged."""
        if self.force:
            return
        if record.origin != self._origin:
            raise InputError(f"{path} was made from another folder; pass --force to replace it")
        if made.item.name in made.outputs and not record.is_copy and record.content != made.content:
            raise InputError(
                f"{made.item.paths[0]} has changed, and was not coded; "
                f"pass --force to replace {path} by a copy"
            )

    def _adopt(self, made: _Made, owners: dict[str, str], summary: FolderSummary, read: int) -> FolderSummary:
        """Give a task's outputs their names, and count them."""
        item = made.item
        if not made.outputs:
            return summary
        # Labels that outlived their scan were copied, and the copy is never older than the stream's.
        if copied := [name for name in made.outputs if owners.get(name) == name != item.name]:
            made = made._replace(outputs={k: v for k, v in made.outputs.items() if k not in copied})
        for name in made.outputs:
            if (owner := owners.setdefault(name, item.name)) != item.name:
                raise _collision(owner, item.name, name)
            self._check_free(item, name)
        names = (path.relative_to(self.source).as_posix() for path in item.paths)
        earlier = list(filter(None, map(self.journal.records.get, names)))
        replaced = any((self.target / name).exists() for record in earlier for name in record.outputs)
        # What the files became before, such as labels that have since gone, would pass for part of it.
        outdated = {
            self.target / name: record
            for record in earlier
            for name, digest in record.outputs.items()
            if name not in made.outputs
            and owners.get(name, item.name) == item.name
            and (self.target / name).is_file()
            and digest_of_files([self.target / name]) == digest
        }
        for path, record in outdated.items():
            self._check_spare(path, record, made)
        for path in outdated:
            path.unlink()
        for record in earlier:
            del self.journal.records[record.name]
        settings = "failed" if made.failure else item.settings  # so that the next run tries again
        self.journal.add(
            ManifestEntry(item.name, self._origin, made.content, settings, made.outputs, self.grid_size)
        )
        for name in made.outputs:
            with reporting("write", self.target / name):
                (self.target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(made.folder / name, self.target / name, copy_function=_copy)
        summary = replace(summary, replaced=summary.replaced + replaced, notes=(*summary.notes, *made.notes))
        if item.name in made.outputs:
            return replace(summary, copied=summary.copied + 1)
        written = sum(_size(self.target / name) for name in made.outputs)
        return replace(
            summary,
            coded=summary.coded + 1,
            bytes_in=summary.bytes_in + read,
            bytes_out=summary.bytes_out + written,
        )

    @contextmanager
    def _work_folder(self, tree: Tree) -> Iterator[Path]:
        """It stays, as a mark, after a run that did not finish."""
        work = self.target / WORK
        # Private until the run has finished and gives them their modes.
        for folder in (
            self.target,
            work,
            (self.journal.path or work).parent,
            *(self.target / name for name in tree.folders),
        ):
            with reporting("write", folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                if not os.access(folder, os.W_OK):
                    folder.chmod(folder.stat().st_mode | 0o700)
        try:
            lock = FileLock(work / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"another run is writing {self.target}; wait for it") from None
        with lock:
            _clear(work)
            try:
                yield work
            finally:
                _clear(work)
        shutil.rmtree(work, ignore_errors=True)


def _clear(work: Path) -> None:
    for task in work.glob("task-*"):
        shutil.rmtree(task, ignore_errors=True)


def _make(work: Path, item: Item, progress: Progress = silent, pool: Workers = IN_PROCESS) -> _Made:
    """The task. Whatever is wrong with one file must not stop the others."""
    if not work.is_dir():
        raise NirError(
            f"a worker cannot see {work.parent}; all hosts must share the folders under these names"
        )
    folder = work / f"task-{secrets.token_hex(8)}"
    try:
        content, failure = digest_of_files(item.paths), ""
        if item.digest not in ("", content):
            failure = not_as_archived(item.paths[0])
            if item.convert:
                return _Made(item, folder, failure=failure)
        notes, refusal = _convert(item, folder, progress, pool)
        made = sorted(path for path in folder.rglob("*") if path.is_file())
        for path in made:
            set_mode(path, path.stat().st_mode & 0o777, item.paths)
        outputs = {path.relative_to(folder).as_posix(): digest_of_files([path]) for path in made}
        return _Made(item, folder, content, outputs, failure or refusal, notes)
    except _NOT_THE_FILES_FAULT:
        raise
    except Exception as error:
        return _Made(item, folder, failure=_cause(error, item, folder))


def _convert(item: Item, folder: Path, progress: Progress, pool: Workers) -> tuple[Sequence[str], str]:
    """The notes on the item, and a failure if it is a cloud that had to be copied."""
    output, notes, failure = folder / item.output, list[str](), ""
    output.parent.mkdir(parents=True)
    if item.convert:
        try:
            return [
                f"{item.name}: {note}" for note in item.convert(item.paths[0], output, progress, pool)
            ], ""
        except _NOT_THE_FILES_FAULT:
            raise
        except Exception as error:
            if not item.falls_back:
                raise
            cause = f"{_cause(error, item, folder)}. It was copied."
            notes, failure = ([cause], "") if isinstance(error, Unreadable) else ([], cause)
    root = item.paths[0].parents[item.name.count("/")]
    for path in item.paths:
        (folder / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        _copy(path, folder / path.relative_to(root))
    return notes, failure


def _cause(error: Exception, item: Item, folder: Path) -> str:
    cause = str(error) if isinstance(error, NirError | OSError) else repr(error)
    cause = cause.replace(str(folder), str(folder.parents[1]))
    return cause if str(item.paths[0]) in cause else f"{item.paths[0]}: {cause}"


def _copy(source: Path | str, target: Path | str) -> None:
    with (
        reporting("read", source),
        Path(source).open("rb") as file,
        atomic_output(target, True, source) as copy,
    ):
        shutil.copyfileobj(file, copy)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _refuse_collisions(tree: Tree, items: Sequence[Item]) -> None:
    owners = {name: name for name in tree.folders}
    for item in items:
        if (owner := owners.setdefault(item.output, item.name)) != item.name:
            raise _collision(owner, item.name, item.output)


def _collision(first: str, second: str, output: str) -> InputError:
    return InputError(f"{first} and {second} would both become {output}; rename one")
