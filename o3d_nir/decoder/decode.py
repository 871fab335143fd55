"""From a stream's bytes to its cloud."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from o3d_nir import machine, wire
from o3d_nir.bitstream import order
from o3d_nir.bitstream.boxes import Box, Task
from o3d_nir.bitstream.container import Chunk, Stream, checksum
from o3d_nir.bitstream.directions import normalised
from o3d_nir.bitstream.grid import columns_of, voxels_of
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.codecs.base import GeometryDecoder
from o3d_nir.codecs.registry import find_decoder
from o3d_nir.errors import StreamError
from o3d_nir.machine import parallel_map

MAX_TABLE_BYTES = 1 << 33
"""The largest table that is coded or decoded in one piece."""


class _Rows(NamedTuple):
    """A chunk's columns, and its rows' places if the stream lists them."""

    fields: dict[str, Array]
    places: Array | None


def decode(data: bytes) -> Cloud:
    """A stream that is not tiled. `request.Request` reads either kind."""
    return decode_stream(Stream.from_bytes(data))


def check_size(rows: int, dtypes: dict[str, np.dtype], limit: int = MAX_TABLE_BYTES) -> None:
    size = rows * sum(dtype.itemsize for dtype in dtypes.values())
    if size > limit:
        way_out = (
            "" if limit == MAX_TABLE_BYTES else f"; decode it to a file, or set {machine.MEMORY_SETTING}"
        )
        raise StreamError(
            f"its table takes {size / 2**30:.3g} GiB, and the limit in memory is {limit / 2**30:.3g} GiB"
            + way_out
        )


def decode_stream(stream: Stream) -> Cloud:
    """If some chunks have been left out, the rows of the others keep their order."""
    if stream.table is not None:
        return stream.table
    header = stream.header
    check_size(stream.rows, header.dtypes)
    chunks = parallel_map(partial(decode_chunk, stream, load_models(stream)), stream.chunks)
    fields = {
        name: np.concatenate([np.empty(0, dtype), *(chunk.fields[name] for chunk in chunks)])
        for name, dtype in header.dtypes.items()
    }
    cloud = Cloud(fields, header.scaling, header.source)
    cloud = normalised(cloud, header.directions) if header.directions else cloud
    if header.order == order.STORED or not chunks:
        return cloud
    if header.order == order.LISTED:
        keys = np.concatenate([chunk.places for chunk in chunks])  # type: ignore[arg-type]
    else:
        keys = order.sort_keys(header.order, voxels_of(cloud, header.grid))
    return cloud.take(np.argsort(keys, kind="stable"))


def load_models(stream: Stream) -> list[Any]:
    """Each section's decoder, or None for one that may be skipped."""
    tasks = [section.task for section in stream.sections]
    wire.require(all(tasks.count(task) <= 1 for task in Task), "it has two models for one task")
    colored = stream.header.dtypes.keys() >= set(CHANNELS)
    wire.require(colored or Task.COLOR not in tasks, "it has colours but no fields for them")
    return [None if s.skippable else find_decoder(s.task, s.model)(s.shared) for s in stream.sections]


def coded_parts(stream: Stream, models: list[Any], chunk: Chunk) -> dict[int, tuple[Any, bytes]]:
    """The model and payload of each task that the chunk uses."""
    return {
        section.task: (model, payload)
        for section, model, payload in zip(stream.sections, models, chunk.payloads, strict=True)
        if not section.skippable and payload is not None
    }


def decode_voxels(model: GeometryDecoder, payload: bytes, chunk: Chunk) -> Array:
    voxels = model.decode(payload, box_of(chunk), chunk.rows)
    wire.require(len(voxels) == chunk.rows, "a chunk has other rows than it declares")
    return voxels


def decode_chunk(stream: Stream, models: list[Any], chunk: Chunk) -> _Rows:
    header, coded = stream.header, coded_parts(stream, models, chunk)
    fields: dict[str, Array] = {}
    voxels = places = None
    if Task.GEOMETRY in coded:
        voxels = decode_voxels(*coded[Task.GEOMETRY], chunk)
        fields |= columns_of(voxels, AXES, header.grid, header.dtypes)
    if others := header.other_fields(coded):
        model, payload = wire.present(coded.get(Task.FIELDS), "a chunk lacks some fields")
        columns = model.decode(payload, others, chunk.rows, voxels)
        places = columns.pop() if header.order == order.LISTED else None
        fields |= {name: column for (name, _), column in zip(others, columns, strict=False)}
    if Task.COLOR in coded:
        spread: Array | slice = slice(None)
        if voxels is None:
            voxels, spread = _distinct_voxels(voxels_of(Cloud(fields), header.grid), box_of(chunk))
        model, payload = coded[Task.COLOR]
        rgb = model.decode(payload, box_of(chunk), voxels)[spread]
        fields |= columns_of(rgb, CHANNELS, (header.color_scale,) * 3, header.dtypes)
    digest = checksum([*(fields[name] for name in header.dtypes), *([] if places is None else [places])])
    wire.require(digest == chunk.digest, "a chunk decodes to other values than were encoded")
    return _Rows(fields, places)


def box_of(chunk: Chunk) -> Box:
    return wire.present(chunk.box, "a chunk lacks its box")


def _distinct_voxels(voxels: Array, box: Box) -> tuple[Array, Array]:
    """The voxels that carry the colours of positions on no grid, and each row's voxel."""
    wire.require(box.holds(voxels), "a point is outside its box")
    _, first, spread = np.unique(np.ravel_multi_index((voxels - box.low).T, box.extent), True, True)
    return voxels[first], spread
