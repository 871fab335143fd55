"""An archive as its journal describes it, beside what its folder holds."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath
from typing import Self

from o3d_nir import formats
from o3d_nir.batch import manifest
from o3d_nir.batch.survey import WORK, Tree, is_cloud
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import is_nir, without_nir

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Archive:
    root: Path
    tree: Tree
    book: manifest.Manifest

    @classmethod
    def open(cls, root: Path, avoid: Path | None = None) -> Self:
        """Links into the folder `avoid` are not followed."""
        return cls(root, Tree.of(root, avoid or root / WORK), manifest.Manifest(root / manifest.NAME))

    @property
    def has_journal(self) -> bool:
        return manifest.NAME in self.tree.files

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of each file that it should hold."""
        return {
            name: digest for record in self.book.records.values() for name, digest in record.outputs.items()
        }

    @cached_property
    def files(self) -> list[str]:
        return [name for name in self.tree.files if name != manifest.NAME]

    @cached_property
    def streams(self) -> list[str]:
        """The files to decode. Any other is a copy, even if it is a .nir file."""
        copies = {name for record in self.book.records.values() if record.is_copy for name in record.outputs}
        return [
            name
            for name in self.files
            if is_nir(name) and name not in copies and not PurePosixPath(name).name.startswith(".")
        ]

    def is_intact(self, name: str) -> bool:
        """Whether a file is what the journal says, if it says anything."""
        return name not in self.digests or manifest.digest_of_files([self.root / name]) == self.digests[name]

    def gaps(self) -> list[str]:
        """A sentence on each thing that it lacks."""
        present, records = (
            {*self.tree.files, *(f"{name}/" for name in ("", *self.tree.folders))},
            self.book.records,
        )
        folders = [name for name in records if name.endswith("/")]
        found = [
            f"{self.root / name} is missing" for name in (*self.digests, *folders) if name not in present
        ]
        found += [
            f"{name} could not be read when {self.root} was made, so it is not there"
            for name, record in records.items()
            if not record.outputs and not name.endswith("/")
        ]
        if (self.root / WORK).exists():
            found.append(f"the run that encodes {self.root} has not finished, so files may be missing")
        elif self.has_journal and not self.book.is_whole:
            found.append(f"{self.root / manifest.NAME} is damaged, so files may be missing")
        return found


def not_as_archived(path: Path) -> str:
    return f"{path} is not the file that was archived: it is damaged, cut or swapped"


def matches(name: PurePath, pattern: str) -> bool:
    """With its .nir or without, so that the originals' patterns serve for their archive."""
    return any(PurePath(text).match(pattern.removeprefix("**/")) for text in (name, without_nir(name)))


def find_clouds(folder: Path, pattern: str = "*") -> list[Path]:
    """Those that `o3d-nir encode` would take. Beside them, .nir files are results rather than clouds."""
    if not PurePath(pattern).parts or PurePath(pattern).anchor:
        raise UsageError(f"dataset.pattern must be relative to the folder, such as '*.ply', not {pattern!r}")
    tree = Tree.of(folder, folder / manifest.NAME)
    for failure in tree.failures:
        log.warning("%s", failure)
    names = (name for name in map(PurePath, tree.files) if matches(name, pattern))
    paths = [folder / name for name in names if not any(part.startswith(".") for part in name.parts)]
    streams = list(filter(is_nir, paths))
    if streams and manifest.NAME in tree.files:
        return streams
    clouds = list(filter(is_cloud, paths))
    if not (clouds or streams):
        matching = "" if pattern == "*" else f" that matches {pattern}"
        raise InputError(
            f"{folder} holds no cloud{matching}; the known suffixes are {' '.join(formats.SUFFIXES)} .nir"
        )
    others = sorted({path for path in paths if path.suffix.lower() in formats.SUFFIXES} - set(clouds))
    if clouds and others:
        log.warning("Left out %d file(s) that do not look like clouds, such as %s", len(others), others[0])
    return clouds or streams
