"""From a cloud and the user's options to a checked stream."""

from dataclasses import replace

from o3d_nir import formats
from o3d_nir.bitstream.container import MAX_SOURCE_BYTES, Loss, Stream
from o3d_nir.bitstream.decoder import MAX_TABLE_BYTES, decode
from o3d_nir.bitstream.grid import UNIT_GRID
from o3d_nir.bitstream.info import describe
from o3d_nir.cloud import AXES, CHANNELS, Cloud
from o3d_nir.encoder.exact import exact_stream
from o3d_nir.encoder.grids import is_sparse, suited_grid, voxel_side
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.rate import fit_budget
from o3d_nir.encoder.result import Encoded
from o3d_nir.encoder.routes import Gridded
from o3d_nir.encoder.scan.sensor import is_lidar
from o3d_nir.encoder.settled import TileOptions
from o3d_nir.encoder.snapping import bound_error
from o3d_nir.encoder.sorting import order_note
from o3d_nir.encoder.table import Table, pick_models, prepare
from o3d_nir.errors import InputError, NirError, StreamError
from o3d_nir.progress import Progress, silent

_LEAST_LOSSY_ROWS = 64
"""A smaller cloud is all header, so a loss would gain nothing."""


def encode_cloud(cloud: Cloud, options: Options, progress: Progress = silent) -> Encoded:
    """Apply the losses that the options name, code the rest exactly, and decode the result as a check."""
    _check_limits(cloud, options)
    table = prepare(cloud, options, progress)
    table = replace(table, job=replace(table.job, paired=not isinstance(options, TileOptions)))
    notes = list(table.notes)
    budget = int(options.bpp * len(cloud) / 8) if options.bpp else 0
    data = _lossy_stream(table, options, budget, notes)
    if data is None:
        data = table.exact()
    elif exact := table.exact_within(max(len(data), budget)):
        data, notes = exact, [*table.notes, "Exact coding was small enough, so it was used."]
    if options.voxel_size and is_lidar([cloud[axis] for axis in AXES]):
        notes.append("A grid breaks a lidar's rings, so --max-error or even exact coding may be smaller.")
    if options.bpp and len(cloud) and len(data) > budget:
        raise InputError(_too_few_bits(table.cloud, data, len(cloud)))

    progress("checking", 0, 1)
    decoded = _check(data, table)
    progress("checking", 1, 1)
    return Encoded(data, decoded, (*notes, *order_note(data, decoded)))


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


def _lossy_stream(table: Table, options: Options, budget: int, notes: list[str]) -> bytes | None:
    """None if the options ask for no loss beyond the table's."""
    cloud, job = table.cloud, table.job
    if len(cloud) < _LEAST_LOSSY_ROWS:
        return None
    if options.max_error:
        snapped, grid = bound_error(cloud, options.max_error)
        header = replace(
            table.header,
            grid=grid or UNIT_GRID,
            losses=table.header.losses | Loss.GEOMETRY,
            max_error=options.max_error,
        )
        return exact_stream(snapped, header, table.models, job, table.keeps_order, grid)

    geometry_quality = options.geometry_quality or options.quality
    color_quality = (options.color_quality or options.quality) if cloud.has_color else None
    lossy_color = cloud.has_color and bool(color_quality or options.bpp)
    header = replace(table.header, losses=table.header.losses | (Loss.COLOR if lossy_color else 0))
    models = pick_models(options, bool(geometry_quality or options.bpp), lossy_color)
    color_job = replace(job, quality=color_quality)
    if not (geometry_quality or options.bpp):
        return exact_stream(cloud, header, models, color_job, False, table.grid) if color_quality else None

    grid, was_on_it = (table.grid, True) if table.grid else suited_grid(cloud, options.grid_size)
    if not (was_on_it or options.grid_size):
        notes.append(
            f"The points were put on a grid of {voxel_side(cloud, grid):g}, which suits their spacing."
        )
    gridded = Gridded(cloud, replace(header, losses=header.losses | Loss.GEOMETRY), grid, lossy_color)
    if not options.bpp:
        # Cells this small merge few points of a sparse cloud, yet shift them enough to mix up colours.
        fine = max(models.geometry.pitch(geometry_quality)) <= 2
        if (
            fine
            and was_on_it
            and getattr(models.geometry, "codes_exactly", False)
            and is_sparse(gridded.voxels)
        ):
            notes.append("The points lie far apart on their grid, so their positions were kept exactly.")
            return exact_stream(cloud, header, models, color_job, False, grid) if color_quality else None
        layout = gridded.lossy(models, replace(job, quality=geometry_quality))
        return layout.finish(models.color, color_job)[0]
    data = fit_budget(gridded, models, job, budget)
    if len(data) < 0.97 * budget:
        notes.append("No setting comes closer to --bpp on this cloud.")
    return data


def _too_few_bits(cloud: Cloud, smallest: bytes, rows_in: int) -> str:
    message = f"--bpp is too low: this cloud needs at least {8 * len(smallest) / rows_in + 0.0005:.3f}"
    others = [name for name in cloud.fields if name not in AXES + CHANNELS]
    if not others:
        return f"{message}; a larger --voxel-size lowers that"
    cost = 8 * describe(smallest).sections.get("fields", 0) / rows_in
    return f"{message}, of which {', '.join(others)} take {cost:.3f}; drop some with --fields"


def _check(data: bytes, table: Table) -> Cloud:
    """The decoder compares each chunk with its hash. An exact stream must also give back the very table."""
    try:
        decoded = decode(data)
    except StreamError as error:
        raise NirError(f"the encoder's own stream does not decode ({error}); please report this") from error
    exact = table.keeps_order and Stream.from_bytes(data).header.losses == table.header.losses
    if exact and decoded != table.cloud:
        raise NirError("the encoder's own stream decodes to another table; please report this")
    return decoded
