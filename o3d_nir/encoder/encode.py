"""From a cloud and the user's options to a checked stream."""

from collections.abc import Callable
from dataclasses import dataclass

from o3d_nir import formats
from o3d_nir.bitstream.container import MAX_SOURCE_BYTES, Loss, Stream
from o3d_nir.bitstream.decoder import MAX_TABLE_BYTES, decode
from o3d_nir.bitstream.info import describe
from o3d_nir.bitstream.interface import Task
from o3d_nir.cloud import AXES, CHANNELS, Cloud
from o3d_nir.encoder.check import crushing_choices, unexplained_errors
from o3d_nir.encoder.exact import exact_stream, exact_within
from o3d_nir.encoder.grids import looks_like_degrees
from o3d_nir.encoder.interface import Job
from o3d_nir.encoder.lossy import EXACT_SUFFICED, lossy_stream
from o3d_nir.encoder.models import Models
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.scan.sensor import is_sweep
from o3d_nir.encoder.sorting import order_note
from o3d_nir.errors import InputError, NirError, StreamError
from o3d_nir.progress import Progress, silent


@dataclass(frozen=True)
class Encoded:
    """A stream, and the cloud that the decoder made of it.

    `dropped` counts the rows with no finite position, which lossy geometry leaves out. `notes` are sentences
    for the user, such as the grid that was chosen and the price of the rows' order.
    """

    data: bytes
    decoded: Cloud
    dropped: int
    notes: tuple[str, ...]


def encode_cloud(
    cloud: Cloud,
    options: Options,
    progress: Progress = silent,
    adapt: Callable[[Models], Models] = lambda models: models,
) -> Encoded:
    """Apply the losses that the options name, code the rest exactly, and decode the result as a check.

    With `adapt`, a tile of a larger cloud takes the networks that all tiles share.
    """
    _check_limits(cloud, options)
    prepared = Prepared.of(cloud, options)
    job = Job(None, options.effort, options.device, options.seed, progress)
    exact_models = adapt(Models.of(options))
    lossy_models = adapt(Models.of(options, options.lossy_geometry, options.lossy_color))
    budget = int(options.bpp * len(cloud) / 8) if options.bpp else 0

    data, notes = lossy_stream(prepared, options, lossy_models, job, budget)
    if data is None:
        data = exact_stream(prepared, exact_models, job)
    elif exact := exact_within(prepared, exact_models, job, max(len(data), budget)):
        data, notes = exact, (EXACT_SUFFICED,)
    if options.bpp and len(cloud) and len(data) > budget:
        raise InputError(_too_few_bits(prepared.cloud, data, len(cloud)))
    if options.voxel_size and is_sweep(cloud):
        notes += ("A grid breaks a lidar's rings, so --max-error or even exact coding may be smaller.",)

    progress("checking", 0, 1)
    decoded = _check(data, prepared, options)
    progress("checking", 1, 1)
    return Encoded(data, decoded, prepared.dropped, (*notes, *order_note(data, decoded)))


def _check_limits(cloud: Cloud, options: Options) -> None:
    size = sum(column.nbytes for column in cloud.fields.values())
    if size > MAX_TABLE_BYTES or len(cloud.source.data) > MAX_SOURCE_BYTES:
        raise InputError(
            f"the limit is {MAX_TABLE_BYTES >> 30} GiB of points and {MAX_SOURCE_BYTES >> 30} GiB of metadata"
        )
    if options.moves_points or options.max_error:
        harm = "so distances mean nothing; reproject it, or code it exactly"
        if formats.in_degrees(cloud):
            raise InputError(f"x and y are degrees and z is not, {harm}")
        if looks_like_degrees(cloud):
            raise InputError(
                f"x and y look like degrees and z does not, {harm} (if they are not, move it to the origin)"
            )
    if options.device != "cpu":
        from o3d_nir.networks.fitting import find_device

        find_device(options.device)


def _too_few_bits(cloud: Cloud, smallest: bytes, rows_in: int) -> str:
    message = f"--bpp is too low: this cloud needs at least {8 * len(smallest) / rows_in + 0.0005:.3f}"
    others = [name for name in cloud.fields if name not in AXES + CHANNELS]
    if not others:
        return f"{message}; a larger --voxel-size lowers that"
    cost = 8 * describe(smallest).sections.get("fields", 0) / rows_in
    return f"{message}, of which {', '.join(others)} take {cost:.3f}; drop some with --fields"


def _check(data: bytes, prepared: Prepared, options: Options) -> Cloud:
    """The decoder compares each chunk with its hash.

    An exact stream must also give back the very table, and a lossy one must come close to it.
    """
    try:
        decoded = decode(data)
    except StreamError as error:
        raise NirError(f"the encoder's own stream does not decode ({error}); please report this") from error
    stream = Stream.from_bytes(data)
    header = stream.header
    if header.losses & (Loss.GEOMETRY | Loss.COLOR):
        own_grid = options.lossy_geometry and not (options.grid_size or options.voxel_size)
        own_grid = own_grid and any(section.task == Task.GEOMETRY for section in stream.sections)
        faults = crushing_choices(prepared.cloud, header, own_grid)
        if faults := faults or unexplained_errors(prepared.cloud, decoded, header, stream.sections):
            raise InputError(f"the result is far worse than was asked for. {' '.join(faults)}")
    exact = prepared.keeps_order and header.losses == prepared.header.losses
    if exact and decoded != prepared.cloud:
        raise NirError("the encoder's own stream decodes to another table; please report this")
    return decoded
