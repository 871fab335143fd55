"""Walks each route of `plan.Route`, from a table to a stream.

Other fields go through the scan coder. So do the rows that a route cannot take, which follow exactly in plain
chunks: duplicates, NaNs, marks for "no return", and colours far out of range.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np

from o3d_nir.bitstream import order
from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import MAX_CHUNK_ROWS, Header
from o3d_nir.bitstream.grid import Grid, Scale, columns_of, in_range, voxels_of
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.codecs.base import UNIT_PITCH, Coded, ColorEncoder, Columns, FieldsEncoder, Job, Part
from o3d_nir.encoder.assembly import ChunkRows, Draft, assemble, columns_left, plain_chunks
from o3d_nir.encoder.codecs import Codecs
from o3d_nir.encoder.partition import Groups, plan_chunks
from o3d_nir.kernels.keys import to_keys
from o3d_nir.machine import parallel_map
from o3d_nir.metrics.markers import Markers
from o3d_nir.spatial.grids import exact_color_scale, fits, lossy_color_scale, skips_levels
from o3d_nir.spatial.nearest import nearest


def plain_stream(cloud: Cloud, header: Header, model: FieldsEncoder, job: Job) -> Draft:
    pieces = plain_chunks(cloud, np.arange(len(cloud)))
    return assemble(header, pieces, {Task.FIELDS: _code_fields(model, columns_left(header, pieces, ()), job)})


def _code_fields(model: FieldsEncoder, left: Sequence[Columns], job: Job) -> Coded | None:
    # A job with another codec's parameters is one try of a search for a rate, which cannot wait for fits.
    own = replace(job, quality=None, effort="fast" if job.parameters else job.effort, parameters=None)
    return model.encode(left, own) if left else None


@dataclass(frozen=True)
class AwaitingColor:
    """A cloud whose geometry is coded, and which waits for its colour.

    For each of `parts`, `colors` is the uint8 RGB to aim at (if the cloud has any that suit a model), and
    `spreads` gives each of its piece's rows their voxel.
    """

    header: Header
    pieces: Sequence[ChunkRows]
    geometry: Coded | None
    parts: Sequence[Part]
    colors: Sequence[Array]
    spreads: Sequence[Array | slice]
    fields: Coded | None = None

    def with_fields(self, model: FieldsEncoder, job: Job) -> Self:
        tasks = [Task.GEOMETRY] * bool(self.geometry) + [Task.COLOR] * bool(self.colors)
        return replace(self, fields=_code_fields(model, columns_left(self.header, self.pieces, tasks), job))

    def finish(self, model: ColorEncoder, job: Job) -> Draft:
        others = {Task.GEOMETRY: self.geometry, Task.FIELDS: self.fields}
        if not self.colors:
            return assemble(self.header, self.pieces, others)
        color = model.encode(self.parts, self.colors, job)
        pieces = list(self.pieces)
        for i, rgb in enumerate(color.decoded if job.quality is not None else ()):
            values = columns_of(
                rgb[self.spreads[i]], CHANNELS, (self.header.color_scale,) * 3, self.header.dtypes
            )
            pieces[i] = replace(pieces[i], table=pieces[i].table.with_fields(values))
        return assemble(self.header, pieces, {**others, Task.COLOR: color})


class _Colors(NamedTuple):
    """Each row's `rgb` on the `scale`, which holds where the row is `covered`. None is for the scan coder."""

    scale: Scale
    rgb: Array | None
    covered: Array


@dataclass(frozen=True)
class Gridded:
    """A cloud with the grid to code it on. With `lossy_color`, its colours may be rounded to 8 bits."""

    cloud: Cloud
    header: Header
    grid: Grid
    lossy_color: bool

    @cached_property
    def voxels(self) -> Array:
        return voxels_of(self.cloud, self.grid)

    @cached_property
    def groups(self) -> Groups:
        """The rows that a lossy model may change."""
        return Groups.of(self.voxels, in_range(self.voxels) & ~self.markers.rows & self.color.covered)

    @cached_property
    def markers(self) -> Markers:
        return Markers.of(self.cloud)

    @cached_property
    def color(self) -> _Colors:
        scale, covered = exact_color_scale(self.cloud), np.ones(len(self.cloud), bool)
        # The exact colour model would pay for the gaps, and the scan coder does not.
        if not scale or (not self.lossy_color and skips_levels(self.cloud, scale)):
            if not (self.cloud.has_color and self.lossy_color):
                return _Colors(Scale(), None, covered)
            scale, covered = lossy_color_scale(self.cloud)
        rgb = self.cloud.stack(CHANNELS)
        levels = rgb if rgb.dtype == np.uint8 else scale.nearest(rgb).clip(0, 255).astype(np.uint8)
        return _Colors(scale, levels, covered)

    @cached_property
    def on_grid(self) -> Array:
        """Which rows lie exactly on their voxels."""
        return np.all([fits(scale, self.cloud[a]) for a, scale in zip(AXES, self.grid, strict=True)], axis=0)

    @cached_property
    def likely_orders(self) -> list[int]:
        """The sorted orders that the first rows are in."""
        return [one for one in order.SORTED if (np.diff(order.sort_keys(one, self.voxels[:256])) >= 0).all()]

    def exact(self, codecs: Codecs, job: Job, keep_order: bool) -> AwaitingColor:
        """Each voxel holds the first row that lies exactly on it."""
        groups = Groups.of(self.voxels, self.on_grid & self.color.covered)
        chunks, parts = plan_chunks(groups.voxels, codecs.geometry.pitch(None), codecs.paired)
        places = [groups.first_rows[chunk] for chunk in chunks]
        pieces, rgb = self._pieces(places, parts, True), self.color.rgb
        colors = [] if rgb is None else [rgb.take(rows, axis=0) for rows in places]
        header = replace(self._header, order=self._order(pieces) if keep_order else order.STORED)
        geometry = codecs.geometry.encode(parts, job) if parts else None
        layout = AwaitingColor(header, pieces, geometry, parts, colors, [slice(None)] * len(parts))
        return layout.with_fields(codecs.fields, job)

    def off_grid(self, codecs: Codecs, job: Job, in_order: bool = False) -> AwaitingColor:
        """Exact positions through the scan coder. The rows of a voxel share its colour.

        A chunk's rows go voxel by voxel, unless they stay `in_order`.
        """
        groups = self.groups
        planned = zip(*plan_chunks(groups.voxels, UNIT_PITCH, codecs.paired), strict=True)
        # A chunk that heaps of repeated points overfill stays exact.
        kept = [(chunk, part) for chunk, part in planned if groups.sizes[chunk].sum() <= MAX_CHUNK_ROWS]
        chunks, parts = [chunk for chunk, _ in kept], [part for _, part in kept]
        places = [groups.rows_in(chunk) for chunk in chunks]
        spreads = [np.arange(len(chunk)).repeat(groups.sizes[chunk]) for chunk in chunks]
        if in_order:
            spreads = [spread[np.argsort(rows)] for spread, rows in zip(spreads, places, strict=True)]
            places = list(map(np.sort, places))
        pieces, means = self._pieces(places, parts, False), groups.means(cast(Array, self.color.rgb))
        layout = AwaitingColor(self._header, pieces, None, parts, [means[chunk] for chunk in chunks], spreads)
        return layout.with_fields(codecs.fields, job)

    def lossy(self, codecs: Codecs, job: Job) -> AwaitingColor:
        chunks, parts = plan_chunks(self.groups.voxels, codecs.geometry.pitch(job.quality), codecs.paired)
        geometry = codecs.geometry.encode(parts, job) if parts else None
        decoded = [
            Part(part.box, voxels)
            for part, voxels in zip(parts, geometry.decoded if geometry else (), strict=True)
        ]
        rgb = self.color.rgb
        averaged = self.lossy_color and not getattr(codecs.color, "nearest_targets", False)
        means = self.groups.means(rgb) if rgb is not None and averaged else None

        def transfer(chunk: Array, before: Part, after: Part) -> tuple[ChunkRows, Array | None]:
            positions = columns_of(after.voxels, AXES, self.grid, self.header.dtypes)
            if len(self.cloud.fields) == len(AXES):
                return ChunkRows(self.cloud.with_fields(positions), chunk, after.box, after.voxels), None
            old, new = to_keys(before.voxels - before.box.low), to_keys(after.voxels - after.box.low)
            forward = nearest(new, old)
            rows = self.groups.first_rows[chunk[forward.target]]
            piece = ChunkRows(self.cloud.take(rows).with_fields(positions), rows, after.box, after.voxels)
            if means is None:
                return piece, None if rgb is None else rgb.take(rows, axis=0)
            from o3d_nir.encoder.recoloring import symmetric_targets

            return piece, symmetric_targets(means[chunk], forward, nearest(old, new))

        moved = parallel_map(transfer, chunks, parts, decoded)
        # A heap of markers merges into one row, as all repeated points do.
        taken = [np.flatnonzero(self.markers.repeats), *map(self.groups.rows_in, chunks)]
        pieces = [piece for piece, _ in moved] + self._others(taken)
        colors = [targets for _, targets in moved if targets is not None]
        layout = AwaitingColor(self._header, pieces, geometry, decoded, colors, [slice(None)] * len(parts))
        return layout.with_fields(codecs.fields, job)

    @property
    def _header(self) -> Header:
        return replace(self.header, grid=self.grid, color_scale=self.color.scale)

    def _pieces(self, places: list[Array], parts: list[Part], modelled: bool) -> list[ChunkRows]:
        """These rows for each part, and then all others."""
        pieces = [
            ChunkRows(self.cloud.take(rows), rows, part.box, part.voxels if modelled else None)
            for rows, part in zip(places, parts, strict=True)
        ]
        return pieces + self._others(places)

    def _others(self, taken: list[Array]) -> list[ChunkRows]:
        left = np.ones(len(self.cloud), bool)
        for rows in taken:
            left[rows] = False
        return plain_chunks(self.cloud, np.flatnonzero(left))

    def _order(self, pieces: list[ChunkRows]) -> int:
        """The cheapest order that brings these pieces' rows back to their places."""
        places = np.concatenate([piece.places for piece in pieces])
        if (np.diff(places) > 0).all():
            return order.STORED
        for candidate in self.likely_orders:
            keys = order.sort_keys(candidate, self.voxels)[places]
            if (np.diff(places[np.argsort(keys, kind="stable")]) > 0).all():
                return candidate
        return order.LISTED
