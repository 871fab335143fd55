"""From a cloud and the user's options to a checked stream."""

from dataclasses import dataclass, replace

from o3d_nir import formats
from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import MAX_SOURCE_BYTES, Loss
from o3d_nir.cloud import AXES, CHANNELS, Cloud
from o3d_nir.codecs.base import Job
from o3d_nir.codecs.scan.sensor import is_sweep
from o3d_nir.decoder.decode import MAX_TABLE_BYTES, decode
from o3d_nir.decoder.info import describe
from o3d_nir.encoder.assembly import Draft
from o3d_nir.encoder.check import crushing_choices, unexplained_errors
from o3d_nir.encoder.codecs import Codecs, Shared
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.plan import Plan, Precedent, Route, exact_plans, lossy_plans
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.rate import fit_budget
from o3d_nir.encoder.sorting import order_note
from o3d_nir.encoder.trials import exact_within, is_plainly_smaller, smallest
from o3d_nir.errors import InputError, NirError, StreamError
from o3d_nir.progress import Progress, silent
from o3d_nir.spatial.grids import looks_like_degrees


@dataclass(frozen=True)
class Encoded:
    """A stream, and the cloud that the decoder made of it.

    `dropped` counts the rows with no finite position, which lossy geometry leaves out. `notes` are sentences
    for the user, such as the grid that was chosen and the price of the rows' order.
    """

    draft: Draft
    plan: Plan
    decoded: Cloud
    dropped: int
    notes: tuple[str, ...]

    @property
    def data(self) -> bytes:
        return self.draft.data


def encode_cloud(
    cloud: Cloud,
    options: Options,
    progress: Progress = silent,
    shared: Shared | None = None,
    precedent: Precedent | None = None,
) -> Encoded:
    """Plan, fit and code, and decode the result as a check.

    A tile takes the parameters that all have `shared`, and follows their `precedent`.
    """
    _check_limits(cloud, options)
    prepared = Prepared.of(cloud, options)
    job = Job(None, options.effort, options.device, options.seed, progress, trained=options.model)
    budget = int(options.bpp * len(cloud) / 8) if options.bpp else 0

    plan, draft = _smallest_allowed(prepared, options, job, budget, shared, precedent)
    if options.bpp and len(cloud) and draft.size > budget:
        raise InputError(_too_few_bits(prepared.cloud, draft.data, len(cloud)))

    progress("checking", 0, 1)
    decoded = _check(draft, prepared, options, plan)
    progress("checking", 1, 1)
    notes = [*plan.notes, *order_note(draft.stream, draft.size, decoded)]
    if options.voxel_size and is_sweep(cloud):
        notes.append("A grid breaks a lidar's rings, so --max-error or even exact coding may be smaller.")
    return Encoded(draft, plan, decoded, prepared.dropped, tuple(notes))


def _smallest_allowed(
    prepared: Prepared,
    options: Options,
    job: Job,
    budget: int,
    shared: Shared | None,
    precedent: Precedent | None,
) -> tuple[Plan, Draft]:
    """With the losses that were asked for, unless exact coding is no larger."""
    exact = Codecs.of(options, False, shared)
    plans = lossy_plans(prepared, options, Codecs.of(options, True, shared), precedent)
    if not plans:
        return smallest(exact_plans(prepared, exact), job)
    # On a voxelised surface a coarser grid makes repeated points, which cost more than it saves.
    if options.max_error and is_plainly_smaller(prepared, plans[0].prepared):
        plan, draft = smallest(exact_plans(prepared, exact), job)
    else:
        lossy = fit_budget(plans, job, budget) if options.bpp else smallest(plans, job)
        moves = lossy[0].route == Route.RESAMPLED or lossy[0].thinning or options.max_error
        loses_more = moves or lossy[0].color_quality
        if not (loses_more and (found := exact_within(prepared, exact, job, max(lossy[1].size, budget)))):
            return lossy
        plan, draft = found
    return replace(plan, notes=("Exact positions were small enough, so they were used.",)), draft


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
        from o3d_nir.fitting.loop import find_device

        find_device(options.device)


def _too_few_bits(cloud: Cloud, smallest: bytes, rows_in: int) -> str:
    message = f"--bpp is too low: this cloud needs at least {8 * len(smallest) / rows_in + 0.0005:.3f}"
    others = [name for name in cloud.fields if name not in AXES + CHANNELS]
    if not others:
        return f"{message}; a larger --voxel-size lowers that"
    cost = 8 * describe(smallest).sections.get("fields", 0) / rows_in
    return f"{message}, of which {', '.join(others)} take {cost:.3f}; drop some with --fields"


def _check(draft: Draft, prepared: Prepared, options: Options, plan: Plan) -> Cloud:
    """The decoder compares each chunk with its hash.

    An exact stream must also give back the very table, and a lossy one must come close to it.
    """
    try:
        decoded = decode(draft.data)
    except StreamError as error:
        raise NirError(f"the encoder's own stream does not decode ({error}); please report this") from error
    stream, header = draft.stream, draft.stream.header
    if header.losses & (Loss.GEOMETRY | Loss.COLOR):
        own_grid = options.needs_grid and not plan.thinning
        own_grid = own_grid and any(section.task == Task.GEOMETRY for section in stream.sections)
        faults = crushing_choices(prepared.cloud, header, own_grid)
        if faults := faults or unexplained_errors(prepared.cloud, decoded, header, stream.sections):
            raise InputError(f"the result is far worse than was asked for. {' '.join(faults)}")
    exact = prepared.keeps_order and header.losses == prepared.header.losses
    if exact and decoded != prepared.cloud:
        raise NirError("the encoder's own stream decodes to another table; please report this")
    return decoded
