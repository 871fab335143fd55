"""Modes and times of modification: into an archive's journal, and back onto the restored tree."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from o3d_nir.batch.archive import Archive
from o3d_nir.batch.manifest import Manifest, ManifestEntry
from o3d_nir.batch.runner import Item
from o3d_nir.batch.survey import Tree
from o3d_nir.files import set_mode


def record(root: Path, archive: Path, tree: Tree, items: Sequence[Item], book: Manifest) -> None:
    """Also for files that are up to date, since a mode changes without the content."""
    for item in items:
        if (earlier := book.records.get(item.name)) and earlier.outputs:
            with suppress(FileNotFoundError):
                status = {path.relative_to(root).as_posix(): _status(path) for path in item.paths}
                book.records[item.name] = replace(earlier, status=status)
                for name in earlier.outputs:
                    set_mode(archive / name, status[item.name][0] & 0o666 | 0o600, item.paths)
    for name in ("", *tree.folders):
        book.records[f"{name}/"] = ManifestEntry(
            f"{name}/", "", "", "", {}, status={name: _status(root / name)}
        )
        set_mode(archive / name, _status(root / name)[0] & 0o775 | 0o700, [root / name])


def protect_journal(book: Manifest) -> None:
    """It names every file and has its digest, so it is as private as the most private of them."""
    mode = 0o644
    for own, _ in (status for record in book.records.values() for status in record.status.values()):
        mode &= own | 0o600
    if book.path:
        set_mode(book.path, mode, [book.path.parent])


def restore(archive: Archive, root: Path, restored: Manifest) -> None:
    """What the archive's journal does not tell is taken from the archive's own files."""
    known = {
        name: status for record in archive.book.records.values() for name, status in record.status.items()
    }
    made = [(name, record.name) for record in restored.records.values() for name in record.outputs]
    for name, archived in (*made, *((name, name) for name in (*reversed(archive.tree.folders), ""))):
        with suppress(OSError, OverflowError):
            path, stored = root / name, archive.root / archived
            mode, time = known.get(name) or known.get(archived.removesuffix(".nir")) or _status(stored)
            # Never the set-user-ID bit and its like, since an archive may come from anyone.
            set_mode(path, mode & 0o777, [stored] if path.stat().st_gid != stored.stat().st_gid else [])
            os.utime(path, ns=(time, time))


def _status(path: Path) -> tuple[int, int]:
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_mtime_ns
