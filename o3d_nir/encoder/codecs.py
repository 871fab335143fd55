"""The codecs that code one cloud: the user's, or those with the parameters that all its tiles share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from o3d_nir.bitstream.boxes import Task
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import (
    Coded,
    ColorEncoder,
    Columns,
    FieldsEncoder,
    GeometryEncoder,
    Job,
    Parameters,
    Part,
    Pitch,
)
from o3d_nir.codecs.multiscale.color_encoder import MultiscaleColorEncoder
from o3d_nir.codecs.multiscale.geometry_encoder import MultiscaleGeometryEncoder, cell_sides
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.codecs.scan.model import ScanModel
from o3d_nir.encoder.options import Options
from o3d_nir.machine import parallel_map

_GEOMETRY, _COLOR, _FIELDS = MultiscaleGeometryEncoder(), MultiscaleColorEncoder(), ScanEncoder()


@dataclass(frozen=True)
class Shared:
    """The parameters that a fit to a sample gave, and the (n, 3) voxels `around` the tile at hand."""

    parameters: Mapping[Task, Parameters]
    around: Array | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker has the priors already."""
        return _unpickle, (
            {task: (type(own), own.to_bytes()) for task, own in self.parameters.items()},
            self.around,
        )


@dataclass(frozen=True)
class Codecs:
    """Their chunks are `paired` to keep two threads busy, which one tile among many need not do."""

    geometry: GeometryEncoder = _GEOMETRY
    color: ColorEncoder = _COLOR
    fields: FieldsEncoder = _FIELDS
    paired: bool = True

    @classmethod
    def of(cls, options: Options, lossy: bool, shared: Shared | None = None) -> Self:
        """The user's codecs, except that what must be exact goes to a codec that can do that."""
        geometry, color = options.geometry or _GEOMETRY, options.attribute or _COLOR
        geometry = geometry if (lossy and options.lossy_geometry) or codes_exactly(geometry) else _GEOMETRY
        color = color if (lossy and options.lossy_color) or codes_exactly(color) else _COLOR
        if not shared:
            return cls(
                geometry, color, _TrainedFields() if options.model and options.model.fields else _FIELDS
            )
        own = shared.parameters.get
        if isinstance(geometry, MultiscaleGeometryEncoder):
            geometry = _SharedGeometry(geometry, own(Task.GEOMETRY), shared.around)
        if isinstance(color, MultiscaleColorEncoder):
            color = _SharedColor(color, own(Task.COLOR), shared.around)
        return cls(geometry, color, _SharedFields(own(Task.FIELDS) or ScanModel()), paired=False)


def codes_exactly(codec: Any) -> bool:
    return getattr(codec, "codes_exactly", False)


def can_share(options: Options) -> bool:
    """The paper's networks and plugins are fitted to each tile."""
    return isinstance(options.geometry or _GEOMETRY, type(_GEOMETRY)) and isinstance(
        options.attribute or _COLOR, type(_COLOR)
    )


class _TrainedFields:
    """Takes the user's networks for the scan coder, where they pay."""

    def encode(self, chunks: Sequence[Columns], job: Job) -> Coded:
        if not job.trained:
            return _FIELDS.encode(chunks, job)
        jobs = replace(job, parameters=job.trained.field_parameters), job
        return min(parallel_map(partial(_FIELDS.encode, chunks), jobs), key=lambda coded: coded.size)


@dataclass(frozen=True)
class _SharedFields:
    parameters: Parameters

    def encode(self, chunks: Sequence[Columns], job: Job) -> Coded:
        coded = _FIELDS.encode(chunks, replace(job, parameters=self.parameters))
        return _best(coded, lambda own: _FIELDS.encode(chunks, own), job)


@dataclass(frozen=True)
class _SharedGeometry:
    """Leaves to `base` the jobs that the sample did not have, such as an exact one where that was lossy."""

    base: MultiscaleGeometryEncoder
    parameters: Any
    around: Array | None

    @property
    def codes_exactly(self) -> bool:
        """A tile of a lossy cloud must not choose exact positions for itself."""
        return not self._suits(lossy=True)

    def pitch(self, quality: float | None) -> Pitch:
        return (
            cell_sides(self.parameters.pitch)
            if self._suits(quality is not None)
            else self.base.pitch(quality)
        )

    def encode(self, parts: Sequence[Part], job: Job) -> Coded:
        coded = (
            self.base.code(parts, self.parameters, self.around)
            if self._suits(job.quality is not None)
            else None
        )
        return _best(coded, lambda own: self.base.encode(parts, own), job)

    def _suits(self, lossy: bool) -> bool:
        return bool(self.parameters) and bool(self.parameters.stages) == lossy


@dataclass(frozen=True)
class _SharedColor:
    base: MultiscaleColorEncoder
    parameters: Any
    around: Array | None
    codes_exactly = True

    def encode(self, parts: Sequence[Part], colors: Sequence[Array], job: Job) -> Coded:
        suits = self.parameters and bool(self.parameters.steps.luma) == (job.quality is not None)
        coded = self.base.code(parts, colors, self.parameters, job, self.around) if suits else None
        return _best(coded, lambda own: self.base.encode(parts, colors, own), job)


def _best(shared: Coded | None, alone: Callable[[Job], Coded], job: Job) -> Coded:
    """At the most effort, an exact tile also fits networks of its own, and keeps them if they pay."""
    if not job.budget.refits_tiles:
        return shared or alone(replace(job, effort="fast"))
    if shared and job.quality is not None:
        return shared
    own = alone(job)
    return own if not shared or own.size < sum(map(len, shared.payloads)) else shared


def _unpickle(coded: Mapping[Task, tuple[type[Parameters], bytes]], around: Array | None) -> Shared:
    return Shared({task: kind.from_bytes(data) for task, (kind, data) in coded.items()}, around)
