"""A coarse view of a stream, from the first levels of its multiscale models."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import Chunk, Section, Stream
from o3d_nir.bitstream.grid import columns_of
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.codecs.multiscale import color, geometry
from o3d_nir.decoder import decode
from o3d_nir.machine import parallel_map


def has_levels(sections: Sequence[Section]) -> bool:
    return any(section.model.name == geometry.MODEL.name for section in sections)


def decode_level(stream: Stream, level: int, names: Sequence[str]) -> Cloud:
    """A row for each cube of 2^`level` voxels, with the fields in `names`: positions, and perhaps colour."""
    header = stream.header
    decode.check_size(stream.rows, header.dtypes)
    colored = len(names) > len(AXES)
    chunks = parallel_map(partial(_coarse, stream, decode.load_models(stream), level, colored), stream.chunks)
    return Cloud({name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}, header.scaling)


def _coarse(stream: Stream, models: list[Any], level: int, colored: bool, chunk: Chunk) -> dict[str, Array]:
    header, coded = stream.header, decode.coded_parts(stream, models, chunk)
    (shape, shape_bytes), (paint, paint_bytes) = (
        coded.get(task, (None, b"")) for task in (Task.GEOMETRY, Task.COLOR)
    )
    if not isinstance(shape, geometry.GeometryParameters) or (
        colored and not isinstance(paint, color.ColorParameters)
    ):
        # Strays, and the rare tile that went another way, are thinned as much as a surface would be.
        fields = decode.decode_chunk(stream, models, chunk).fields
        return {name: column[:: 4**level] for name, column in fields.items()}
    box, colors = decode.box_of(chunk), {}
    if colored and paint:
        # Colour is weighted by the voxels under each node, so it needs them all.
        voxels = decode.decode_voxels(shape, shape_bytes, chunk)
        centres, rgb = paint.decode_coarse(paint_bytes, box, voxels, level)
        colors = columns_of(rgb, CHANNELS, (header.color_scale,) * 3, header.dtypes)
    else:
        centres = shape.decode_coarse(shape_bytes, box, chunk.rows, level)
    return columns_of(centres, AXES, header.grid, header.dtypes) | colors
