"""KITTI's .bin: float32 x, y, z and intensity, with no header. nuScenes's .pcd.bin adds the ring."""

import re
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud, Source
from o3d_nir.errors import InputError
from o3d_nir.formats import columns

_FLOAT = np.dtype("<f4")


def read(path: Path, points_only: bool) -> Cloud:
    names = _names(path.name.lower())
    size, row_size = path.stat().st_size, len(names) * _FLOAT.itemsize
    if size % row_size:
        raise InputError(
            f"its {size:,} bytes are not whole rows of {row_size}; it is truncated or not a KITTI scan"
        )
    with path.open("rb") as file:
        values = columns.read_records(file, [_FLOAT] * len(names), size // row_size, size)
    if not _plausible(np.stack([axis[: columns.BLOCK_ROWS] for axis in values[:3]])):
        raise InputError(f"it is not a KITTI scan: its bytes are not float32 rows of {', '.join(names)}")
    return Cloud(dict(zip(names, values, strict=True)), source=Source("kitti"))


def write(file: BinaryIO, cloud: Cloud, name: str) -> None:
    """A field that the cloud lacks is written as zeros, since every row has all of them."""
    names, table = _names(name), columns.unscaled(cloud)
    if extra := [key for key in table if key not in names]:
        raise InputError(f"a KITTI scan has no place for {', '.join(extra)}; {columns.LEAVE_OUT}")
    zeros = np.zeros(len(cloud), _FLOAT)
    columns.write_records(
        file, [columns.held_as(key, table.get(key, zeros), [_FLOAT], "a KITTI scan") for key in names]
    )


def _plausible(positions: Array) -> bool:
    """With no header to check, the values are the only sign of float64 rows, text or anything else."""
    with np.errstate(invalid="ignore"):
        size = np.abs(positions[np.isfinite(positions)])
    absurd = np.count_nonzero((size > 1e9) | ((size > 0) & (size < 1e-20)))
    is_text = re.fullmatch(rb"[\s -~]{64,}", positions.tobytes())
    return not is_text and int(absurd) <= max(positions.size // 10, 3)


def _names(file_name: str) -> tuple[str, ...]:
    return (*AXES, "intensity", "ring") if file_name.endswith(".pcd.bin") else (*AXES, "intensity")
