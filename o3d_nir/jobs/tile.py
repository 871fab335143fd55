"""One tile as a task, and what a sample of the cloud settles for all of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from o3d_nir.bitstream.container import Loss, Stream
from o3d_nir.bitstream.index import Bounds
from o3d_nir.bitstream.interface import Task
from o3d_nir.cloud import Array, Cloud
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.multiscale_color import MultiscaleColorEncoder
from o3d_nir.encoder.multiscale_geometry import MultiscaleGeometryEncoder
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.settled import SettledGeometry, TileOptions
from o3d_nir.encoder.table import left_out
from o3d_nir.progress import Progress
from o3d_nir.summary import Measured

_ANY_QUALITY = 5.0
"""Settled models hold their own steps, and ask of a quality only whether there is one."""


class Piece(NamedTuple):
    """A tile's rows, and for lossy coding the (n, 3) voxels of other tiles that lie next to it."""

    cloud: Cloud
    around: Array | None = None


@dataclass(frozen=True)
class CodedTile:
    """`dropped` counts the rows that had no position to move."""

    stream: Stream
    bounds: Bounds
    dropped: int
    notes: tuple[str, ...]
    measured: Measured | None


def encode_tile(options: Options, measure: bool, piece: Piece) -> CodedTile:
    cloud = piece.cloud
    if isinstance(options, TileOptions):
        options = replace(options, around=piece.around)
    encoded = encode_cloud(cloud, options)
    stream = Stream.from_bytes(encoded.data)
    dropped = int(np.count_nonzero(~np.isfinite(cloud.positions).all(axis=1))) if options.moves_points else 0
    return CodedTile(
        stream,
        Bounds.around(encoded.decoded.positions),
        dropped,
        tuple(note for note in encoded.notes if note != left_out(dropped)),
        Measured.of(cloud, encoded.decoded, stream.header.losses) if measure and stream.rows else None,
    )


def settle(sample: Cloud, options: Options, progress: Progress) -> Options:
    """The options of every tile: the networks and steps that suit the sample, if its models share them."""
    geometry = options.geometry or MultiscaleGeometryEncoder()
    color = options.attribute or MultiscaleColorEncoder()
    if not (isinstance(geometry, MultiscaleGeometryEncoder) and isinstance(color, MultiscaleColorEncoder)):
        return options
    stream = Stream.from_bytes(encode_cloud(sample, options, progress).data)
    shared = {section.task: section.shared for section in stream.sections}
    if options.bpp:
        if SettledGeometry(geometry, shared.get(Task.GEOMETRY)).codes_exactly:
            return options  # so many bits that each tile may as well spend its own
        color_quality = _ANY_QUALITY if Loss.COLOR in stream.header.losses else None
        options = replace(options, bpp=None, geometry_quality=_ANY_QUALITY, color_quality=color_quality)
    return TileOptions(**vars(options), shared=shared)
