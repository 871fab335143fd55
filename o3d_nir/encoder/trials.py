"""Codes plans, and tells by cheap trials which are not worth coding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import Header
from o3d_nir.bitstream.grid import voxels_of
from o3d_nir.cloud import CHANNELS, Array, Cloud
from o3d_nir.codecs.base import Job
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.codecs.scan.layouts import LEAST_ROWS
from o3d_nir.codecs.scan.sensor import is_sweep
from o3d_nir.encoder.assembly import Draft
from o3d_nir.encoder.codecs import Codecs
from o3d_nir.encoder.plan import Plan, Route, exact_plans
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.routes import Gridded, plain_stream
from o3d_nir.encoder.sorting import by_place
from o3d_nir.spatial.grids import is_sparse, native_grid

_SAMPLE_RUNS, _RUN_ROWS = 4, 8192
_QUICK = Job(effort="fast")


def code(plan: Plan, job: Job) -> Draft:
    """Each codec fits its parameters, as far as the job's effort goes, and codes with them."""
    prepared, codecs, gridded = plan.prepared, plan.codecs, cast(Gridded, plan.gridded)
    match plan.route:
        case Route.SWEEP | Route.COLUMNS:
            as_given = prepared.keeps_order or plan.route == Route.SWEEP
            rows = prepared.cloud if as_given else _in_best_order(prepared.cloud, prepared.header)
            return plain_stream(rows, prepared.header, codecs.fields, job)
        case Route.VOXELS:
            positioned = gridded.exact(codecs, job, prepared.keeps_order)
        case Route.OFF_GRID | Route.IN_ORDER:
            positioned = gridded.off_grid(codecs, job, plan.route == Route.IN_ORDER)
        case Route.RESAMPLED:
            positioned = gridded.lossy(codecs, replace(job, quality=plan.geometry_quality))
    return positioned.finish(codecs.color, replace(job, quality=plan.color_quality))


def smallest(plans: Sequence[Plan], job: Job) -> tuple[Plan, Draft]:
    """The first plan, unless one through the scan coder promises and proves to be smaller."""
    best = plans[0], code(plans[0], job)
    for plan in plans[1:]:
        if _may_beat(plan, best[1], job):
            best = min(best, (plan, code(plan, job)), key=lambda pair: pair[1].size)
    return best


def exact_within(prepared: Prepared, codecs: Codecs, job: Job, size: int) -> tuple[Plan, Draft] | None:
    """The exact stream if it takes at most `size` bytes. Mostly a quick look at a slab rules it out."""
    gain = job.budget.prior_gain
    share, by_x = _first_share(prepared.cloud), np.argsort(prepared.cloud["x"], kind="stable")
    while True:
        quick = _slab_bytes(prepared, by_x, share)
        if gain * quick > size:
            return None
        likely = share == 1 or quick / share < size
        share = min(share * max(1.3 * size / (gain * quick), 1.5), 1)
        if likely or (share == 1 and not job.budget.rounds):
            exact = smallest(exact_plans(prepared, codecs), job)
            return exact if exact[1].size <= size else None


def is_plainly_smaller(prepared: Prepared, moved: Prepared) -> bool:
    """Whether it is a large voxelised surface, of which a slab is far smaller as it is than `moved`."""
    cloud = prepared.cloud
    share, grid = _first_share(cloud), native_grid(cloud)
    if share == 1 or not grid or is_sparse(voxels_of(cloud, grid)):
        return False
    by_x = np.argsort(cloud["x"], kind="stable")
    return _slab_bytes(prepared, by_x, share) < 0.9 * _slab_bytes(moved, by_x, share)


def _may_beat(plan: Plan, draft: Draft, job: Job) -> bool:
    cloud, header, size = plan.prepared.cloud, plan.prepared.header, draft.size
    if plan.route == Route.SWEEP:  # a sample would break its rings
        return job.budget.column_gain * code(plan, _QUICK).size < size
    if plan.route == Route.IN_ORDER:  # whose colours cost what the draft's do
        cloud = cloud.select(cloud.fields.keys() - CHANNELS)
        header, size = replace(header, dtypes=dict(cloud.dtypes)), size - draft.size_of(Task.COLOR)
    return job.budget.column_gain * _plain_estimate(cloud, header) < size


def _first_share(cloud: Cloud) -> float:
    """A slab would break a lidar's rings."""
    return 1 if is_sweep(cloud) else min(max(1 / 32, 8192 / len(cloud)), 1)


def _slab_bytes(prepared: Prepared, by_x: Array, share: float) -> int:
    slab = prepared.cloud.take(np.sort(by_x[: round(share * len(by_x))]))
    return smallest(exact_plans(replace(prepared, cloud=slab), Codecs()), _QUICK)[1].size


def _in_best_order(cloud: Cloud, header: Header) -> Cloud:
    if len(cloud) < LEAST_ROWS:
        return cloud
    rows, gain = by_place(cloud)
    return min(cloud, cloud.take(rows), key=lambda one: _plain_estimate(one, header)) if gain > 0 else cloud


def _plain_estimate(cloud: Cloud, header: Header) -> float:
    sample = cloud
    if len(cloud) > _SAMPLE_RUNS * _RUN_ROWS:
        starts = np.linspace(0, len(cloud) - _RUN_ROWS, _SAMPLE_RUNS).astype(np.int64)
        sample = cloud.take((starts[:, None] + np.arange(_RUN_ROWS)).ravel())
    fixed = len(header.to_bytes())
    size = plain_stream(sample, header, ScanEncoder(), _QUICK).size
    return fixed + (size - fixed) * len(cloud) / max(len(sample), 1)
