"""LAS and LAZ, COPC included. x, y and z are the file's integers, and `Cloud.scaling` makes them positions.

`Cloud.source` holds the file without its points.
"""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud, Scaling, Source
from o3d_nir.errors import InputError, StreamError
from o3d_nir.formats import columns, laz
from o3d_nir.formats.las_header import COMPRESSED, EXTRA_BYTES, LASZIP, Envelope
from o3d_nir.formats.las_rows import Layout

_BLOCK_ROWS = 1 << 19
_EMPTY_LAZ_BYTES = 256  # ample for a chunk table and a chunk of no rows
# Steps to a unit that are tried for a cloud without a scaling: decimal ones first, as surveys use.
_DENSITIES = (*(10.0**power for power in range(10)), *(2.0**power for power in range(1, 31)))


def read(path: Path, points_only: bool) -> Cloud:
    with path.open("rb") as file:
        envelope = Envelope.read(file)
        layout = Layout.of(envelope)
        scale, offset = envelope.header["scale"], envelope.header["offset"]
        if not (np.all(np.abs([scale, offset]) < 1e100) and scale.all()):
            raise InputError(f"its header's scale {scale.tolist()} or offset {offset.tolist()} is not usable")
        pieces = {name: [np.empty(0, slot.dtype)] for name, slot in layout.slots.items()}
        for block in _read_blocks(file, path.stat().st_size, envelope, layout, points_only):
            for name, slot in layout.slots.items():
                pieces[name].append(slot.get(block))
    fields = {name: np.concatenate(pieces.pop(name)) for name in layout.slots}
    scaling = Scaling(tuple(scale.tolist()), tuple(offset.tolist()))
    return Cloud(fields, scaling, Source("las", b"".join(envelope.portable().pack(0))))


def write(file: BinaryIO, cloud: Cloud, name: str) -> None:
    if not cloud.scaling:
        cloud = _on_lattice(cloud)
    envelope, original = _unpack(cloud.source)
    layout = original.fitted(cloud.fields, same_rows=len(cloud) == envelope.count)
    table = {key: layout.slots[key].hold(key, column) for key, column in cloud.fields.items()}
    # LAS has no empty fields: those that the cloud lacks are zero, but a point is at least return 1 of 1.
    table = dict.fromkeys(("return_number", "number_of_returns"), np.ones(len(cloud), np.uint8)) | table
    envelope = _summarize(envelope, layout, table, cloud)
    if layout.descriptors != original.descriptors:
        envelope = envelope.with_record(EXTRA_BYTES, layout.descriptors)
    blocks = _blocks(table, layout)
    if name.endswith(".laz"):
        # lazrs 0.8 compresses these wrongly, and nothing would show it until the file was read.
        if "wavepacket_size" in table and len(np.unique(table.get("scanner_channel", 0))) > 1:
            raise InputError(
                "the LAZ compressor would alter waveforms from several scanner channels; write .las"
            )
        settings = laz.settings(layout.point_format, layout.extra_size)
        envelope = envelope.with_header(format=layout.point_format | COMPRESSED).with_record(LASZIP, settings)
        start = file.write(envelope.pack(0)[0])
        laz.compress(file, settings, blocks)
    else:
        start = file.write(envelope.pack(0)[0])
        file.writelines(block.tobytes() for block in blocks)
    before, after = envelope.pack(file.seek(0, io.SEEK_END) - start)
    file.write(after)
    file.seek(0)
    file.write(before)


def in_degrees(source: Source) -> bool:
    return _unpack(source)[0].in_degrees


def _read_blocks(
    file: BinaryIO, size: int, envelope: Envelope, layout: Layout, points_only: bool
) -> Iterator[Array]:
    start, count, dtype = int(envelope.header["points_at"]), envelope.count, layout.dtype
    file.seek(start)
    end = envelope.extended_span[0] if envelope.extended else size
    if envelope.header["format"] & COMPRESSED:
        if count:
            yield from laz.decompress(
                file, envelope, laz.settings(layout.point_format, layout.extra_size), dtype
            )
        elif end - start > _EMPTY_LAZ_BYTES:  # its writer stopped before it could fill in the count
            raise columns.overlong(count, droppable=False)
        return
    present = max(end - start, 0) // dtype.itemsize
    if present < count:
        raise columns.truncated(count, present)
    if present > count and not points_only:
        raise columns.overlong(count)
    for first in range(0, count, _BLOCK_ROWS):
        yield np.frombuffer(file.read(min(_BLOCK_ROWS, count - first) * dtype.itemsize), dtype)


def _unpack(source: Source) -> tuple[Envelope, Layout]:
    if source.format != "las":
        envelope = Envelope.new()
        return envelope, Layout(envelope.point_format, [])
    try:
        envelope = Envelope.read(io.BytesIO(source.data)).portable()
        return envelope, Layout.of(envelope)
    except InputError as error:
        raise StreamError("the stream is damaged: its copy of the LAS header makes no sense") from error


def _blocks(table: Mapping[str, Array], layout: Layout) -> Iterator[Array]:
    count = len(table["x"])
    for start in range(0, count, _BLOCK_ROWS):
        block = np.zeros(min(_BLOCK_ROWS, count - start), layout.dtype)
        for name, column in table.items():
            layout.slots[name].put(block, column[start : start + _BLOCK_ROWS])
        yield block


def _summarize(envelope: Envelope, layout: Layout, table: Mapping[str, Array], cloud: Cloud) -> Envelope:
    """The envelope with the counts and bounds of these rows."""
    assert cloud.scaling
    count = len(cloud)
    if count >= 2**32 and envelope.minor < 4:
        raise InputError(f"LAS 1.{envelope.minor} cannot count {count:,} rows")
    legacy = envelope.minor < 4 or (layout.point_format < 6 and count < 2**32)
    returns = np.bincount(table["return_number"], minlength=16)[1:]
    envelope = envelope.with_header(
        format=layout.point_format,
        row_size=layout.dtype.itemsize,
        scale=cloud.scaling.scale,
        offset=cloud.scaling.offset,
        count=count,
        returns=returns,
        legacy_count=count if legacy else 0,
        legacy_returns=returns[:5] if legacy else 0,
    )
    if not count:
        return envelope
    corners = cloud.select(()).take(
        np.array([f(cloud[axis]) for axis in AXES for f in (np.argmin, np.argmax)])
    )
    times = table.get("gps_time", np.zeros(1))
    return envelope.with_header(
        bounds=np.stack([corners.positions.max(axis=0), corners.positions.min(axis=0)], axis=1),
        time_bounds=(times.max(), times.min()),
    )


def _on_lattice(cloud: Cloud) -> Cloud:
    """The cloud as 32-bit integers, on the coarsest lattice that moves none of its points."""
    positions = cloud.positions
    if np.isfinite(positions).all():
        low, high = (positions.min(axis=0), positions.max(axis=0)) if len(cloud) else (np.zeros(3),) * 2
        offset = np.rint(low / 2 + high / 2)
        # A reader computes `integer * scale + offset`, which is itself only this exact.
        slack = 4 * np.spacing(np.maximum(-low, high))
        for density in _DENSITIES:
            if np.abs([low - offset, high - offset]).max() >= (2**31 - 1) / density:
                continue
            if all(_fits(cloud.take(rows), density, offset, slack) for rows in (slice(1000), slice(None))):
                stored = np.rint((positions - offset) * density).astype(np.int32)
                scaling = Scaling((1 / density,) * 3, tuple(offset.tolist()))
                return Cloud(
                    {**cloud.fields, **dict(zip(AXES, stored.T, strict=True))}, scaling, cloud.source
                )
    raise InputError(
        "LAS holds only finite positions on a 32-bit lattice, and these lie on none; "
        "write .ply or .pcd, or encode with --voxel-size"
    )


def _fits(cloud: Cloud, density: float, offset: Array, slack: Array) -> bool:
    for axis, middle, allowed in zip(AXES, offset, slack, strict=True):
        column = cloud[axis]
        restored = np.rint((column - middle) * density) / density + middle
        rounded = restored.astype(column.dtype) if column.dtype.kind == "f" else restored
        if not np.all(np.abs(rounded - column) <= allowed):
            return False
    return True
