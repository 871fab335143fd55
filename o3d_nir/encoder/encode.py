"""From a cloud and the user's options to a checked stream."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream import columns, order
from o3d_nir.bitstream.container import MAX_SOURCE_BYTES, Header, Loss, Stream
from o3d_nir.bitstream.decoder import MAX_TABLE_BYTES, decode
from o3d_nir.bitstream.grid import Grid
from o3d_nir.bitstream.info import describe
from o3d_nir.cloud import AXES, CHANNELS, Cloud
from o3d_nir.encoder.exact import exact_stream
from o3d_nir.encoder.grids import grid_of, suited_grid, voxel_side
from o3d_nir.encoder.interface import Job
from o3d_nir.encoder.multiscale_color import MultiscaleColorEncoder
from o3d_nir.encoder.multiscale_geometry import MultiscaleGeometryEncoder
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.rate import fit_budget
from o3d_nir.encoder.result import Encoded
from o3d_nir.encoder.routes import Gridded, Models
from o3d_nir.encoder.snapping import bound_error, voxelise
from o3d_nir.errors import InputError, NirError, StreamError
from o3d_nir.progress import Progress, silent

_LEAST_LOSSY_ROWS = 64
"""A smaller cloud is all header, so a loss would gain nothing."""


def encode_cloud(cloud: Cloud, options: Options, progress: Progress = silent) -> Encoded:
    """Apply the losses that the options name, code the rest exactly, and decode the result as a check."""
    _check_limits(cloud, options)
    notes: list[str] = []
    task = _prepare(cloud, options, progress, notes)
    budget = int(options.bpp * len(cloud) / 8) if options.bpp else 0
    data = _lossy_stream(task, options, budget, notes)
    if data is None:
        data = task.exact()
    elif exact := task.exact_within(max(len(data), budget)):
        data, notes = exact, [*task.notes, "Exact coding was small enough, so it was used."]
    if options.bpp and len(cloud) and len(data) > budget:
        raise InputError(_too_few_bits(task.cloud, data, len(cloud)))

    progress("checking", 0, 1)
    decoded = _check(data, task)
    progress("checking", 1, 1)
    return Encoded(data, decoded, (*notes, *_order_note(data)))


@dataclass(frozen=True)
class _Task:
    """The cloud after --fields and --voxel-size, and how to code it with no further loss."""

    cloud: Cloud
    header: Header
    models: Models
    job: Job
    grid: Grid | None
    notes: tuple[str, ...]

    @property
    def keeps_order(self) -> bool:
        return Loss.ROW_ORDER not in self.header.losses

    def exact(self) -> bytes:
        return exact_stream(self.cloud, self.header, self.models, self.job, self.keeps_order, self.grid)

    def exact_within(self, size: int) -> bytes | None:
        """The exact stream if it takes at most `size` bytes. Mostly a quick look at a slab rules it out."""
        quick = replace(self, models=_DEFAULT_MODELS, job=Job(effort="fast"))
        # How far a fit may shrink what the priors alone make of a slab.
        trust = 0.9 if self.job.effort == "fast" else 0.6
        share = min(max(1 / 32, 8192 / len(self.cloud)), 1)
        by_x = np.argsort(self.cloud["x"], kind="stable")
        while True:
            slab = self.cloud.take(np.sort(by_x[: round(share * len(by_x))]))
            proven = trust * len(replace(quick, cloud=slab).exact())
            if proven > size:
                return None
            if share == 1:
                return data if len(data := self.exact()) <= size else None
            share = min(share * max(1.3 * size / proven, 1.5), 1)


_DEFAULT_MODELS = Models(MultiscaleGeometryEncoder(), MultiscaleColorEncoder())


def _models(options: Options, lossy_geometry: bool, lossy_color: bool) -> Models:
    """The user's models, except that what must be exact goes to a model that can do that."""

    def pick(chosen: Any, default: Any, lossy: bool) -> Any:
        return chosen if chosen and (lossy or getattr(chosen, "codes_exactly", False)) else default

    return Models(
        pick(options.geometry, _DEFAULT_MODELS.geometry, lossy_geometry),
        pick(options.attribute, _DEFAULT_MODELS.color, lossy_color),
    )


def _check_limits(cloud: Cloud, options: Options) -> None:
    size = sum(column.nbytes for column in cloud.fields.values())
    if size > MAX_TABLE_BYTES or len(cloud.source.data) > MAX_SOURCE_BYTES:
        raise InputError(
            f"the limit is {MAX_TABLE_BYTES >> 30} GiB of points and {MAX_SOURCE_BYTES >> 30} GiB of metadata"
        )
    if (options.moves_points or options.max_error) and formats.in_degrees(cloud):
        raise InputError(
            "x and y are degrees and z is not, so distances mean nothing; reproject it, or code it exactly"
        )
    if options.device != "cpu":
        from o3d_nir.networks.fitting import find_device

        find_device(options.device)


def _prepare(cloud: Cloud, options: Options, progress: Progress, notes: list[str]) -> _Task:
    kept = (
        cloud if options.fields is None and not options.geometry_only else cloud.select(options.fields or ())
    )
    losses = Loss.FIELDS if len(kept.fields) < len(cloud.fields) else Loss(0)
    if not options.keeps_order:
        kept, losses = replace(kept, source=formats.reordered(kept.source)), losses | Loss.ROW_ORDER
    if options.moves_points:
        finite = np.all([np.isfinite(kept[axis]) for axis in AXES], axis=0)
        if not finite.all():
            kept, losses = kept.take(finite), losses | Loss.GEOMETRY
            notes.append(f"{len(cloud) - len(kept):,} rows with no finite position were left out.")
    grid = grid_of(kept, Fraction(str(options.voxel_size))) if options.voxel_size else None
    if grid:
        kept, losses = voxelise(kept, grid), losses | Loss.GEOMETRY
    header = Header(dict(kept.dtypes), kept.source, kept.scaling, losses=losses)
    job = Job(None, options.effort, options.device, options.seed, progress)
    header = replace(header, grid=grid) if grid else header
    return _Task(kept, header, _models(options, False, False), job, grid, tuple(notes))


def _lossy_stream(task: _Task, options: Options, budget: int, notes: list[str]) -> bytes | None:
    """None if the options ask for no loss beyond the task's."""
    cloud, job = task.cloud, task.job
    if len(cloud) < _LEAST_LOSSY_ROWS:
        return None
    if options.max_error:
        snapped, grid = bound_error(cloud, options.max_error)
        header = replace(
            task.header, grid=grid, losses=task.header.losses | Loss.GEOMETRY, max_error=options.max_error
        )
        return exact_stream(snapped, header, task.models, job, task.keeps_order, grid)

    geometry_quality = options.geometry_quality or options.quality
    color_quality = (options.color_quality or options.quality) if cloud.has_color else None
    lossy_color = cloud.has_color and bool(color_quality or options.bpp)
    header = replace(task.header, losses=task.header.losses | (Loss.COLOR if lossy_color else 0))
    models = _models(options, bool(geometry_quality or options.bpp), lossy_color)
    color_job = replace(job, quality=color_quality)
    if not (geometry_quality or options.bpp):
        return exact_stream(cloud, header, models, color_job, False, task.grid) if color_quality else None

    grid, was_on_it = (task.grid, True) if task.grid else suited_grid(cloud)
    if not was_on_it:
        notes.append(
            f"The points were put on a grid of {voxel_side(cloud, grid):g}, which suits their spacing."
        )
    gridded = Gridded(cloud, replace(header, losses=header.losses | Loss.GEOMETRY), grid, lossy_color)
    if not options.bpp:
        return gridded.lossy(models, replace(job, quality=geometry_quality)).finish(models.color, color_job)[
            0
        ]
    return fit_budget(gridded, models, job, budget)


def _too_few_bits(cloud: Cloud, smallest: bytes, rows_in: int) -> str:
    message = f"--bpp is too low: this cloud needs at least {8 * len(smallest) / rows_in + 0.0005:.3f}"
    others = [name for name in cloud.fields if name not in AXES + CHANNELS]
    if not others:
        return f"{message}; a larger --voxel-size lowers that"
    cost = 8 * describe(smallest).sections.get("fields", 0) / rows_in
    return f"{message}, of which {', '.join(others)} take {cost:.3f}; drop some with --fields"


def _check(data: bytes, task: _Task) -> Cloud:
    """The decoder compares each chunk with its hash. An exact stream must also give back the very table."""
    try:
        decoded = decode(data)
    except StreamError as error:
        raise NirError(f"the encoder's own stream does not decode ({error}); please report this") from error
    if (
        Stream.from_bytes(data).header.losses == task.header.losses
        and task.keeps_order
        and decoded != task.cloud
    ):
        raise NirError("the encoder's own stream decodes to another table; please report this")
    return decoded


def _order_note(data: bytes) -> list[str]:
    stream = Stream.from_bytes(data)
    if stream.header.order != order.LISTED:
        return []
    share = sum(columns.sizes(chunk.payloads[-1] or b"")[-1] for chunk in stream.chunks) / len(data)
    return [f"The rows' order takes {share:.0%} of this file; --any-order saves that."] if share > 0.1 else []
