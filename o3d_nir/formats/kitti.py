"""KITTI's .bin: float32 x, y, z and intensity, with no header. nuScenes's .pcd.bin adds the ring."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, ClassVar

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud
from o3d_nir.errors import InputError
from o3d_nir.formats import columns
from o3d_nir.formats.notes import Notes
from o3d_nir.formats.storage import Storage, cells_of
from o3d_nir.formats.table import Table, empty

_FLOAT = np.dtype("<f4")


@dataclass(frozen=True)
class KittiNotes(Notes):
    FORMAT: ClassVar = "kitti"
    labels_beside: bool = False  # in the folder `velodyne` itself, not in its sibling `labels`


def read(path: Path, points_only: bool) -> Table:
    names = _names(path.name.lower())
    dtypes, size, row_size = [_FLOAT] * len(names), path.stat().st_size, len(names) * _FLOAT.itemsize
    if size % row_size:
        raise InputError(
            f"its {size:,} bytes are not whole rows of {row_size}; it is truncated or not a KITTI scan"
        )
    start = np.fromfile(path, _FLOAT, columns.BLOCK_ROWS * len(names)).reshape(-1, len(names))
    if not _plausible(start[:, :3]):
        raise InputError(f"it is not a KITTI scan: its bytes are not float32 rows of {', '.join(names)}")
    if width := _other_width(start, size):
        hint = "name it *.pcd.bin if it is from nuScenes" if width == 5 else "save it as .npy"
        raise InputError(f"its values repeat in rows of {width}, not of {len(names)}; {hint}")

    def blocks() -> columns.Blocks:
        with path.open("rb") as file:
            yield from columns.read_records(file, dtypes, size // row_size)

    head = Cloud(empty(names, dtypes), source=KittiNotes().pack())
    return Table(head, size // row_size, blocks, storage=Storage("binary", 0, cells_of(names, dtypes)))


def write(file: BinaryIO, table: Table, name: str) -> None:
    """A field that the cloud lacks is written as zeros, since every row has all of them."""
    names = _names(name)
    if extra := [key for key in table.head.fields if key not in names]:
        raise InputError(f"a KITTI scan has no place for {', '.join(extra)}; {columns.LEAVE_OUT}")
    for piece in table.pieces():
        fields = dict.fromkeys(names, np.zeros(len(piece), _FLOAT)) | columns.unscaled(piece)
        columns.write_records(
            file, [columns.held_as(key, fields[key], [_FLOAT], "a KITTI scan") for key in names]
        )


def _plausible(positions: Array) -> bool:
    """With no header to check, the values are the only sign of float64 rows, text or anything else."""
    with np.errstate(invalid="ignore"):
        size = np.abs(positions[np.isfinite(positions)])
    absurd = np.count_nonzero((size > 1e9) | ((size > 0) & (size < 1e-20)))
    is_text = re.fullmatch(rb"[\s -~]{64,}", positions.tobytes())
    return not is_text and int(absurd) <= max(positions.size // 10, 3)


def _other_width(start: Array, size: int) -> int | None:
    """The length of the rows, if values that far apart are much more alike than those of one column."""
    if len(start) < 256:
        return None
    values = np.nan_to_num(start[:1024].ravel(), posinf=0, neginf=0).astype(np.float64)
    steps = {width: np.median(np.abs(values[width:] - values[:-width])) for width in range(3, 8)}
    widths = (width for width in steps if size % (width * _FLOAT.itemsize) == 0)
    return next((width for width in widths if 3 * steps[width] < steps[start.shape[1]]), None)


def _names(file_name: str) -> tuple[str, ...]:
    return (*AXES, "intensity", "ring") if file_name.endswith(".pcd.bin") else (*AXES, "intensity")
