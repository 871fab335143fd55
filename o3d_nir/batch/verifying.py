"""Proves that a stream or an archive is whole, and that it holds what it promises of its original."""

import hashlib
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from o3d_nir import formats
from o3d_nir.batch import manifest
from o3d_nir.batch.archive import Archive, not_as_archived
from o3d_nir.batch.losses import undeclared_losses
from o3d_nir.batch.survey import WORK, Tree, is_huge_file
from o3d_nir.bitstream.container import Loss
from o3d_nir.bitstream.index import Index
from o3d_nir.bitstream.replica.files import Original
from o3d_nir.decoder.files import open_table
from o3d_nir.decoder.opening import open_stream
from o3d_nir.decoder.request import Request
from o3d_nir.errors import InputError, StreamError, UsageError
from o3d_nir.files import PathLike, reporting
from o3d_nir.formats.columns import LABEL
from o3d_nir.progress import Progress, silent
from o3d_nir.workers import IN_PROCESS, Workers


@dataclass(frozen=True)
class Verified:
    """The counts are of the files that passed, by what comes back: the very bytes, the table, or less."""

    exact_files: int = 0
    exact_tables: int = 0
    lossy: int = 0
    failures: tuple[str, ...] = ()
    seconds: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok


class _Check(NamedTuple):
    """A file of an archive, with its `digest` in the journal, and the `original` to hold it against."""

    path: Path
    is_stream: bool = True
    original: Path | None = None
    digest: str = ""
    columns: Sequence[str] | None = None
    is_alone: bool = False  # so that no copy beside it can hold its labels


def verify_path(
    source: PathLike,
    original: PathLike | None,
    columns: Sequence[str] | None,
    progress: Progress,
    pool: Workers,
) -> Verified:
    start, path, given = time.perf_counter(), Path(source), Path(original) if original else None
    if given and given.exists() and path.exists() and given.is_dir() != path.is_dir():
        raise UsageError(f"{source} and {original} must be two files, or two folders")
    if path.is_dir():
        checks, failures, notes = _plan(Archive.open(path), given)
        checks = [check._replace(columns=columns) for check in checks]
    else:
        checks, failures, notes = [_Check(path, original=given, columns=columns, is_alone=True)], [], []
    alone = {
        check.path for check in checks if len(checks) == 1 or (check.is_stream and is_huge_file(check.path))
    }
    small, huge = ([check for check in checks if (check.path in alone) == kind] for kind in (False, True))
    counts = dict.fromkeys(("exact_files", "exact_tables", "lossy"), 0)
    for done, (kind, problems) in enumerate(pool.share(_run, small, huge, lambda _: progress), 1):
        counts[kind] += not problems
        failures += problems
        progress("verifying", done, len(checks))
    if counts["exact_tables"]:
        notes.append("An exact table has every row and field, but its file's other bytes may differ.")
    return Verified(*counts.values(), tuple(sorted(failures)), time.perf_counter() - start, tuple(notes))  # type: ignore[call-arg, arg-type]


def _plan(archive: Archive, originals: Path | None) -> tuple[list[_Check], list[str], list[str]]:
    """The checks, the failures that need none, and notes."""
    failures, notes, streams = archive.gaps() + archive.tree.failures, [], set(archive.streams)
    if not archive.has_journal and not originals:
        failures.append(
            f"{archive.root} has no {manifest.NAME}, so only the originals can tell whether it is whole"
        )
    elif archive.has_journal and (strays := [name for name in archive.files if name not in archive.digests]):
        notes.append(
            f"Files that were added later are not in its journal: {len(strays):,}, such as {strays[0]}."
        )
    tree = Tree.of(originals, originals / WORK) if originals else Tree()
    unmatched, checks = set(tree.files), []
    for name in archive.files:
        own = name[: -len(".nir")] if name in streams else name
        original = originals / own if originals and own in unmatched else None
        checks.append(_Check(archive.root / name, name in streams, original, archive.digests.get(name, "")))
        unmatched.discard(own)
        side = formats.side_file(original) if original and name in streams else None
        if originals and side and _has_labels(archive.root / name):
            unmatched.discard(Path(os.path.relpath(side, originals)).as_posix())
    if originals and checks and not any(check.original for check in checks):
        failures.append(f"{originals} holds none of the archive's files, so nothing was compared")
    elif originals and (gone := [check.path for check in checks if not check.original]):
        notes.append(f"Files with no original were checked on their own: {len(gone):,}, such as {gone[0]}.")
    return (
        checks,
        [*failures, *tree.failures, *(f"{originals}/{name} is not in the archive" for name in unmatched)],
        notes,
    )


def _has_labels(stream: Path) -> bool:
    """Whether it answers for its scan's label file: it holds labels, or declares that it lacks fields."""
    try:
        with open_stream(stream) as index:
            return LABEL in index.header.dtypes or Loss.FIELDS in index.header.losses
    except InputError, StreamError:
        return False


def _run(check: _Check, progress: Progress = silent, pool: Workers = IN_PROCESS) -> tuple[str, list[str]]:
    """What comes back of the file, as a member of `Verified`, and what is wrong."""
    try:
        if check.digest and manifest.digest_of_files([check.path]) != check.digest:
            return "lossy", [not_as_archived(check.path)]
        if check.is_stream:
            with open_stream(check.path) as index:
                kind, problems = _verify_stream(index, check, progress, pool)
        else:
            same = not check.original or _sha256(check.original) == _sha256(check.path)
            kind, problems = "exact_files", [] if same else ["its bytes differ"]
    except (InputError, StreamError) as error:
        return "lossy", [str(error) if str(check.path) in str(error) else f"{check.path}: {error}"]
    return kind, [f"{check.path} is not {check.original}: {'; '.join(problems)}"] if problems else []


def _verify_stream(index: Index, check: _Check, progress: Progress, pool: Workers) -> tuple[str, list[str]]:
    replica, problems = index.replica, []
    if replica and check.original:
        labelled = check.is_alone or LABEL in index.header.dtypes
        problems = list(_other_bytes(replica.originals, check.original, labelled))
    with open_table(index, Request(), progress, pool, None) as table:
        if replica and replica.originals[0].is_repeated:
            replica.write(table, [len] * len(replica.originals))
            table.keep()  # which decodes any tile that the file did not need
            return "exact_files", problems
        if check.original and not problems:
            original = formats.open_table(
                check.original,
                points_only=True,
                keeps_rest=True,
                columns=check.columns if formats.may_lack_names(check.original) else None,
            )
            problems = undeclared_losses(original, table, index)
        else:
            deque(table.blocks(), 0)
    return "lossy" if index.header.losses else "exact_tables", problems


def _other_bytes(stored: Sequence[Original], path: Path, labelled: bool) -> Iterator[str]:
    if _sha256(path) != stored[0].sha256:
        yield "its bytes differ"
    side = formats.side_file(path)
    if (len(stored) > 1 or (side and labelled)) and [_sha256(one) for one in [side] if one] != [
        one.sha256 for one in stored[1:]
    ]:
        yield "its label file differs"


def _sha256(path: Path) -> bytes:
    with reporting("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
