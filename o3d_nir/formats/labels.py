"""Label files that go with a scan: SemanticKITTI's .label and Semantic3D's .labels.

Their values become the field `label`, raw: SemanticKITTI's keep the instance in their upper 16 bits.
"""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from o3d_nir.cloud import Cloud
from o3d_nir.errors import InputError
from o3d_nir.formats import rows
from o3d_nir.formats.columns import LABEL, held_as
from o3d_nir.formats.notes import Notes
from o3d_nir.formats.text_layout import TextNotes


@dataclass(frozen=True)
class SideFile:
    path: Path
    data: bytes


@dataclass(frozen=True)
class KittiNotes(Notes):
    FORMAT: ClassVar = "kitti"
    labels_beside: bool = False  # in the folder `velodyne` itself, not in its sibling `labels`


def find(scan: Path) -> Path | None:
    """The scan's label file, if it has one."""
    spellings = (path for place in _places(scan) for path in (place, place.with_suffix(place.suffix.upper())))
    return next((path for path in spellings if path.is_file()), None)


def attach(cloud: Cloud, scan: Path) -> Cloud:
    """The cloud with the labels of its side file."""
    path = find(scan)
    if path is None:
        return cloud
    if LABEL in cloud.fields:
        raise InputError(f"it has both a column {LABEL} and the side file {path}; remove one")
    data = path.read_bytes()
    if scan.suffix.lower() == ".bin":
        count, values = len(data) / 4, np.frombuffer(data, "<u4", len(data) // 4).copy()
        cloud = replace(cloud, source=KittiNotes(path.parent != _places(scan)[0].parent).pack())
    else:
        try:
            lines = rows.filled(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace"))
            parts = [rows.parse(block, [np.dtype(np.int32)])[0] for block in rows.blocks(lines)]
        except InputError as error:
            raise InputError(f"in its side file {path}, {error}") from error
        values = np.concatenate([np.empty(0, np.int32), *parts])
        count = len(values)
    if count != len(cloud):
        raise InputError(
            f"it has {len(cloud):,} points and {path} has {count:,.10g} labels; replace or remove that file"
        )
    return cloud.with_fields({LABEL: values})


def detach(cloud: Cloud, scan: Path) -> tuple[Cloud, SideFile | None]:
    """The cloud without the labels that belong in a side file of `scan`, and that file."""
    places = _places(scan)
    if LABEL not in cloud.fields or not places:
        return cloud, None
    rest = cloud.select(cloud.fields.keys() - {LABEL})
    if scan.suffix.lower() == ".bin":
        values = held_as(LABEL, cloud[LABEL], ["u4"], "a .label file")
        path = places[-1 if KittiNotes.unpack(cloud.source).labels_beside else 0]
        return rest, SideFile(path, values.astype("<u4").tobytes())
    if TextNotes.unpack(cloud.source).label_column:
        return cloud, None
    data = io.BytesIO()
    rows.write_rows(data, [held_as(LABEL, cloud[LABEL], ["i4"], "a .labels file")])
    return rest, SideFile(places[0], data.getvalue())


def _places(scan: Path) -> list[Path]:
    """Where the scan's label file may be, the usual place first."""
    suffix, folder = scan.suffix.lower(), scan.absolute().parent
    if suffix == ".txt":
        return [scan.with_suffix(".labels")]
    if suffix != ".bin":
        return []
    beside = scan.with_suffix(".label")
    return [folder.parent / "labels" / beside.name, beside] if folder.name == "velodyne" else [beside]
