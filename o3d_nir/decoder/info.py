"""What a stream holds, read from its header and index alone."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.boxes import Extension, Task
from o3d_nir.bitstream.container import VERSION, Loss, Section
from o3d_nir.bitstream.declared import Declared
from o3d_nir.bitstream.grid import columns_of
from o3d_nir.bitstream.index import Bounds, Index, Tile
from o3d_nir.bitstream.order import ORDERS
from o3d_nir.cloud import AXES, Cloud, Scaling
from o3d_nir.codecs.scan.sweep.recognised import SWEEP_MODEL, Recognised
from o3d_nir.decoder.opening import open_stream
from o3d_nir.files import PathLike

_CHECKED_BYTES = 1 << 26
"""The chunks of a larger stream are not read, so that the answer stays quick."""


@dataclass(frozen=True)
class Info:
    """`grid` is a voxel's side along x, in the file's units. `sections` gives bytes, which sum to `size`.

    `models` names each task's model and version. `bounds` lie around its positions.
    `sha256` is that of the original file, if it comes back byte for byte.
    `field_error` has the bound of each field whose values may have moved.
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
    field_error: dict[str, float]
    models: tuple[str, ...]
    sections: dict[str, int]
    scaling: Scaling | None
    crs: str
    sha256: str | None
    route: str


def describe(stream: bytes | PathLike) -> Info:
    with open_stream(stream) as index:
        entries = [*index.weave, *(entry for tile in index.tiles for entry in tile.entries)]
        for entry in entries if index.size <= _CHECKED_BYTES else ():
            entry.load(index.file)
        if index.size <= _CHECKED_BYTES:
            index.check_appendix()
        bounds, original = _bounds(index), index.replica and index.replica.originals[0]
        errors = index.field_errors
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
        bounds=bounds,
        order=", ".join(dict.fromkeys(ORDERS[tile.header.order] for tile in index.tiles)),
        losses=header.losses.names,
        max_error=header.max_error,
        field_error=errors.bounds,
        models=tuple(dict.fromkeys(_model(s) for s in index.sections if s.task not in Extension)),
        sections={"header": index.size - sum(sections.values()), **sections},
        scaling=header.scaling,
        route=", ".join(dict.fromkeys(map(_route, index.tiles))),
        crs=formats.crs(header.source),
        sha256=original.sha256.hex() if original and original.is_repeated else None,
    )


def declared_losses(stream: bytes | PathLike) -> Declared:
    with open_stream(stream) as index:
        return Declared(index.header, index.field_errors)


def _route(tile: Tile) -> str:
    """The encoder's plan, as far as the stream shows it."""
    tasks, header = {section.task for section in tile.sections}, tile.header
    if Task.GEOMETRY in tasks:
        return "resampled or snapped voxels" if Loss.GEOMETRY in header.losses else "voxels"
    return "verbatim" if tile.table is not None else "off grid" if Task.COLOR in tasks else "columns"


def _model(section: Section) -> str:
    name = f"{_label(section.task)}: {section.model.name} {section.model.version}"
    is_sweep = (section.task, section.model) == (Task.FIELDS, SWEEP_MODEL)
    return f"{name} ({Recognised.from_shared(section.shared)})" if is_sweep else name


def _label(task: int) -> str:
    return {known.value: known.name.lower().replace("_", " ") for known in (*Task, *Extension)}.get(
        task, "extension"
    )


def _section_sizes(index: Index) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for section in index.sections:
        sizes[_label(section.task) + " weights" * (section.task < len(Task))] += len(section.shared)
        sizes[_label(section.task)] += 0
    for tile in index.tiles:
        for i, section in enumerate(tile.sections):
            sizes[_label(section.task)] += sum(entry.sizes[i] or 0 for entry in tile.entries)
    sizes["replica"] += index.header.appendix[0] if index.header.appendix else 0
    sizes["weave"] = sum(entry.size for entry in index.weave)
    return dict(+sizes)


def _voxel_side(tile: Tile) -> float | None:
    header = tile.header
    if not (header.max_error or Loss.GEOMETRY in header.losses or any(entry.box for entry in tile.entries)):
        return None
    return float(header.grid[0].size) * (header.scaling.scale[0] if header.scaling else 1)


def _bounds(index: Index) -> Bounds | None:
    around = [_tile_bounds(index, tile) for tile in index.tiles]
    filled = [bounds for bounds in around if bounds.meets(bounds)]
    return Bounds.around(np.reshape(filled, (-1, 3))) if filled else None


def _tile_bounds(index: Index, tile: Tile) -> Bounds:
    """As stored, or from the chunks' boxes. A stream that has neither must be decoded."""
    header = tile.header
    if tile.bounds:
        return tile.bounds
    if all(entry.box for entry in tile.entries):
        corners = np.reshape(
            [(entry.box.low, entry.box.high) for entry in tile.entries if entry.box], (-1, 3)
        )
        return Bounds.around(
            Cloud(columns_of(corners, AXES, header.grid, header.dtypes), header.scaling).positions
        )
    from o3d_nir.decoder.decode import decode_stream

    chunks = (decode_stream(index.load(replace(tile, entries=[entry]))) for entry in tile.entries)
    around = [Bounds.around(chunk.positions) for chunk in chunks]
    return Bounds.around(np.reshape([bounds for bounds in around if bounds.meets(bounds)], (-1, 3)))
