"""KITTI's .bin: float32 x, y, z and intensity, with no header. nuScenes's .pcd.bin adds the ring.

Other data sets store other columns in the same way, so the values must bear the width out.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, ClassVar

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud
from o3d_nir.errors import InputError
from o3d_nir.formats import arrays, columns, row_width
from o3d_nir.formats.notes import Notes
from o3d_nir.formats.storage import Storage, cells_of
from o3d_nir.formats.table import Table, empty

_FLOAT = np.dtype("<f4")
_RUNS, _RUN_VALUES = 4, 1 << 13
_MANY_VALUES = 1 << 10
_NAME_THEM = "name its columns with --columns, such as x,y,z,red,green,blue"


@dataclass(frozen=True)
class KittiNotes(Notes):
    FORMAT: ClassVar = "kitti"
    labels_beside: bool = False  # in the folder `velodyne` itself, not in its sibling `labels`
    columns: list[str] = field(default_factory=list)  # unless they are those that the file's name implies

    def is_valid(self) -> bool:
        return not self.columns or set(self.columns) >= set(AXES)


def read(path: Path, points_only: bool, given: Sequence[str] | None = None) -> Table:
    usual, size = _names(path.name.lower()), path.stat().st_size
    width, doubt = (len(given), "") if given else _width(path, len(usual))
    dtypes, (count, rest) = [_FLOAT] * width, divmod(size, width * _FLOAT.itemsize)
    if rest:
        cause = (
            "--columns names too few or too many" if given else f"not a KITTI scan; if whole, {_NAME_THEM}"
        )
        raise InputError(
            f"its {size:,} bytes are not whole rows of {width * _FLOAT.itemsize}; it is truncated or {cause}"
        )

    def blocks() -> columns.Blocks:
        with path.open("rb") as file:
            yield from columns.read_records(file, dtypes, count)

    if given:
        names = columns.standardize(given)[0]
    else:
        names = usual if width == len(usual) else arrays.guess_names(dtypes, arrays.find_signs(blocks()))
    head = Cloud(empty(names, dtypes), source=KittiNotes(columns=[] if names == usual else names).pack())
    start = np.fromfile(path, _FLOAT, columns.BLOCK_ROWS * width).reshape(-1, width)
    if not _plausible(start[:, [names.index(axis) for axis in AXES]]):
        raise InputError(f"it is not a KITTI scan: its bytes are not float32 rows of {', '.join(names)}")
    return Table(head, count, blocks, storage=Storage("binary", 0, cells_of(names, dtypes)), doubt=doubt)


def write(file: BinaryIO, table: Table, name: str) -> None:
    """A field that the cloud lacks is written as zeros, since every row has all of them."""
    names = KittiNotes.unpack(table.head.source).columns or _names(name)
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


def _width(path: Path, usual: int) -> tuple[int, str]:
    """The number of columns, and why it is only a guess if it is. It may leave a truncated row."""
    count = path.stat().st_size // _FLOAT.itemsize
    length = count if count <= _RUNS * _RUN_VALUES else _RUN_VALUES
    starts = np.unique(np.linspace(0, count - length, _RUNS).astype(np.int64)) // usual * usual
    runs = np.stack(
        [np.fromfile(path, _FLOAT, length, offset=at * _FLOAT.itemsize) for at in starts.tolist()]
    )
    likely = row_width.likely_widths(runs, usual)
    if likely and likely[0] != usual and not likely[0] % usual:
        likely = _long_or_in_turns(runs[0], likely, usual)
    whole = [width for width in row_width.WIDTHS if count % width == 0]
    if len(likely) == 1 and (likely[0] in whole or likely[0] != usual or count >= _MANY_VALUES):
        return likely[0], ""
    if likely in ([], [usual]):
        # With nothing else to go by, a fourth column that can be an intensity speaks for the usual rows.
        signed = count >= _MANY_VALUES and np.mean(runs[:, 3::usual] < 0) > 0.1
        if usual in whole and not (signed and any(width % usual for width in whole)):
            return usual, ""
        likely = sorted(whole, key=lambda width: width != usual)
    if not (options := [width for width in likely if width in whole]):
        return (
            usual,
            "" if usual not in whole else f"its values do not repeat in rows of {usual}; {_NAME_THEM}",
        )
    listed = " or ".join(map(str, options[:3]))
    return options[0], f"its values do not settle how long a row is, perhaps {listed} columns; {_NAME_THEM}"


def _long_or_in_turns(values: Array, likely: list[int], usual: int) -> list[int]:
    """The likely widths, where the first may also be several usual rows, from beams that take turns."""
    negative = values[: len(values) // likely[0] * likely[0]].reshape(-1, likely[0]) < 0
    if negative.any() and not negative[:, usual:].any():  # unlike positions, scores and colours have no sign
        return likely
    plane, next_plane = negative[:, :2], negative[:, usual : usual + 2]
    is_one_bearing = plane.mean() > 0.2 and np.mean(plane == next_plane) > 0.95
    return [usual] if is_one_bearing else [usual, likely[0]]


def _names(file_name: str) -> list[str]:
    return [*AXES, "intensity", "ring"] if file_name.endswith(".pcd.bin") else [*AXES, "intensity"]
