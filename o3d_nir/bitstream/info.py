"""What a stream holds, read from its header and index alone."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from o3d_nir.bitstream.container import VERSION, Loss
from o3d_nir.bitstream.index import Bounds, Index, Tile, open_index
from o3d_nir.bitstream.interface import Task
from o3d_nir.bitstream.order import ORDERS
from o3d_nir.files import PathLike

_CHECKED_BYTES = 1 << 26
"""The chunks of a larger stream are not read, so that the answer stays quick."""


@dataclass(frozen=True)
class Info:
    """`grid` is a voxel's side along x, in the file's units. `sections` gives bytes, which sum to `size`.

    `models` names each task's model and version. Only a stream of tiles has `bounds`, around its positions.
    """

    version: int
    size: int
    rows: int
    tiles: int
    chunks: int
    fields: dict[str, str]
    source_format: str
    grid: float | None
    bounds: Bounds | None
    order: str
    losses: tuple[str, ...]
    max_error: float | None
    models: tuple[str, ...]
    sections: dict[str, int]


def describe(stream: bytes | PathLike) -> Info:
    with open_index(stream) as index:
        entries = [*index.weave, *(entry for tile in index.tiles for entry in tile.entries)]
        for entry in entries if index.size <= _CHECKED_BYTES else ():
            entry.load(index.file)
    header, sections = index.header, _section_sizes(index)
    return Info(
        version=VERSION,
        size=index.size,
        rows=index.rows,
        tiles=len(index.tiles),
        chunks=sum(len(tile.entries) for tile in index.tiles),
        fields={name: dtype.name for name, dtype in header.dtypes.items()},
        source_format=header.source.format,
        grid=next(filter(None, map(_voxel_side, index.tiles)), None),
        bounds=_bounds(index),
        order=", ".join(dict.fromkeys(ORDERS[tile.header.order] for tile in index.tiles)),
        losses=header.losses.names,
        max_error=header.max_error,
        models=tuple(
            dict.fromkeys(f"{_label(s.task)}: {s.model.name} {s.model.version}" for s in index.sections)
        ),
        sections={"header": index.size - sum(sections.values()), **sections},
    )


def _label(task: int) -> str:
    return Task(task).name.lower() if task < len(Task) else "extension"


def _section_sizes(index: Index) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for section in index.sections:
        sizes.update({f"{_label(section.task)} weights": len(section.shared), _label(section.task): 0})
    for tile in index.tiles:
        for i, section in enumerate(tile.sections):
            sizes[_label(section.task)] += sum(entry.sizes[i] or 0 for entry in tile.entries)
    sizes["weave"] = sum(entry.size for entry in index.weave)
    return dict(+sizes)


def _voxel_side(tile: Tile) -> float | None:
    header = tile.header
    if not (header.max_error or Loss.GEOMETRY in header.losses or any(entry.box for entry in tile.entries)):
        return None
    return float(header.grid[0].size) * (header.scaling.scale[0] if header.scaling else 1)


def _bounds(index: Index) -> Bounds | None:
    filled = [tile.bounds for tile in index.tiles if tile.bounds and tile.bounds.meets(tile.bounds)]
    return Bounds.around(np.reshape(filled, (-1, 3))) if filled else None
