"""What a folder holds, and which of its files are clouds."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Self

import numpy as np

from o3d_nir import formats
from o3d_nir.errors import InputError
from o3d_nir.formats import rows, text_layout
from o3d_nir.formats.npy import NpyNotes

WORK = ".o3d-nir-work"
"""The hidden folder in which a run's outputs are made."""

_LEAST_ROWS, _MOST_COLUMNS = 64, 11
"""Below the first lie matrices and labels, and beyond the second KITTI's poses and its GPS records."""

_HUGE_BYTES, _HUGE_PACKED_BYTES = 1 << 26, 1 << 24
_NO_POINTS = re.compile(
    r"(?<![a-z])(poses?|trajectory|calib|calibration|oxts|times|timestamps|groundtruth|labels?)(?![a-z])"
)
_NO_SCANS = ("voxels", "lidarseg", "panoptic")
"""The folders in which SemanticKITTI and nuScenes keep .bin files of labels."""


@dataclass(frozen=True)
class Tree:
    """Relative names with forward slashes, sorted. `failures` are sentences on what cannot be read."""

    folders: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, root: Path, avoid: Path) -> Self:
        """Links are followed, but not in a circle, and not into the folder `avoid`."""
        tree = cls()
        pending: list[tuple[PurePosixPath, tuple[Path, ...]]] = [(PurePosixPath(), (root.resolve(),))]
        while pending:
            folder, above = pending.pop()
            try:
                names = [name for name in os.listdir(root / folder) if name != WORK]  # noqa: PTH208
            except OSError as error:
                tree.failures.append(f"cannot read {root / folder}: {error.strerror}")
                continue
            for name in (folder / name for name in names):
                path = root / name
                if os.path.isfile(path):  # noqa: PTH113 (Path's method raises where access is denied)
                    tree.files.append(str(name))
                elif not os.path.isdir(path):  # noqa: PTH112
                    tree.failures.append(f"cannot read {path}: it is a broken link, a pipe or a device")
                elif (real := path.resolve()) in above or real.is_relative_to(avoid.resolve()):
                    tree.failures.append(
                        f"cannot read {path}: it links to a folder above it, or to the output"
                    )
                else:
                    tree.folders.append(str(name))
                    pending.append((name, (*above, real)))
        return cls(sorted(tree.folders), sorted(tree.files), sorted(tree.failures))


def is_cloud(path: Path) -> bool:
    """Whether a file in a data set is meant as a cloud. It may still be damaged.

    Text and arrays serve for much else, so their first rows decide, and doubt counts against them.
    """
    suffix, folder = path.suffix.lower(), path.absolute().parent.name.lower()
    if path.name.startswith(".") or suffix not in formats.SUFFIXES:
        return False
    if suffix not in (".txt", ".csv", ".npy"):
        return not (suffix == ".bin" and folder in _NO_SCANS)
    if _NO_POINTS.search(path.stem.lower()) or _NO_POINTS.fullmatch(folder):
        return False
    try:
        return _is_array_of_points(path) if suffix == ".npy" else _is_text_of_points(path)
    except InputError, OSError:
        return False


def is_mesh(path: Path) -> bool:
    """Whether a PLY file holds more than points, and could be read only by dropping the rest."""
    return path.suffix.lower() == ".ply" and not _opens(path, False) and _opens(path, True)


def is_huge_file(path: Path) -> bool:
    """Whether a file may have tiles enough to keep the workers busy by itself."""
    return path.stat().st_size > (
        _HUGE_PACKED_BYTES if path.suffix.lower() in (".laz", ".nir") else _HUGE_BYTES
    )


def _opens(path: Path, points_only: bool) -> bool:
    try:
        formats.open_table(path, points_only=points_only)
    except InputError:
        return False
    return True


def _is_array_of_points(path: Path) -> bool:
    table = formats.open_table(path)
    named = NpyNotes.unpack(table.head.source).structured
    return table.rows >= _LEAST_ROWS and (named or len(table.head.fields) <= _MOST_COLUMNS)


def _is_text_of_points(path: Path) -> bool:
    with rows.reading(path) as reader:
        lines = list(reader.lines(200))
    layout = text_layout.detect(lines)
    body = [text for _, text in lines[layout.first_row :] if text_layout.is_row(text)]
    if len(body) < _LEAST_ROWS or any(column.word for column in layout.columns):
        return False
    if layout.header_mark is None and len(layout.columns) > _MOST_COLUMNS:
        return False
    cells = [text_layout.split(text, layout.separator)[-4:] for text in body]
    return len(layout.columns) < 7 or not all(map(_is_rotation, cells))


def _is_rotation(cells: list[str]) -> bool:
    """A trajectory's rows end in a unit quaternion."""
    return all(map(rows.is_number, cells)) and bool(abs(np.linalg.norm(list(map(float, cells))) - 1) < 1e-3)
