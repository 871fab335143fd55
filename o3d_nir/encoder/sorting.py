"""What the order of a cloud's rows costs, and the order to take when any will do."""

import numpy as np

from o3d_nir.bitstream import order
from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import Loss, Stream
from o3d_nir.cloud import Array, Cloud
from o3d_nir.codecs.scan.layouts import LEAST_ROWS
from o3d_nir.codecs.scan.model import series_sizes
from o3d_nir.codecs.scan.sensor import is_sweep
from o3d_nir.spatial.gaps import mean_gap

_MORTON = order.ORDERS.index("Morton xyz")


def by_place(cloud: Cloud) -> tuple[Array, float]:
    """The rows along a Morton curve, and about how many bits a row's position saves by that."""
    with np.errstate(all="ignore"):
        positions = np.nan_to_num(cloud.positions.clip(-1e100, 1e100))
    low, high = np.percentile(positions[:: len(cloud) // 4096 + 1], [0.1, 99.9], axis=0)
    voxels = (
        ((positions - low) * (2**20 / max((high - low).max(), 1e-100))).clip(0, 2**21 - 1).astype(np.int64)
    )
    rows = np.argsort(order.sort_keys(_MORTON, voxels), kind="stable")
    pairs = np.linspace(1, len(cloud) - 1, 4096).astype(np.int64)
    axes = list(positions.T)
    given, curved = mean_gap(axes, pairs, pairs - 1), mean_gap(axes, rows[pairs], rows[pairs - 1])
    # Points lie on surfaces, so a step twice as long takes a bit more on each of at least two axes.
    return rows, 2 * (given - curved)


def order_note(stream: Stream, size: int, cloud: Cloud) -> list[str]:
    """A hint, if keeping the order takes over a tenth of the stream, which decodes to `cloud`."""
    tasks = [section.task for section in stream.sections]
    if Loss.ROW_ORDER in stream.header.losses or len(cloud) < LEAST_ROWS:
        return []
    if stream.header.order == order.LISTED:
        cost = 0.0
        for chunk in stream.chunks:
            payloads = {task: own for task, own in zip(tasks, chunk.payloads, strict=True) if own is not None}
            cost += series_sizes(payloads[Task.FIELDS], stream.header.other_fields(payloads), chunk.rows)[-1]
    elif Task.GEOMETRY in tasks or is_sweep(cloud):
        return []
    else:
        cost = by_place(cloud)[1] * len(cloud) / 8
    share = min(cost / size, 0.99)
    return (
        [f"The rows' order takes about {share:.0%} of this file; --any-order saves that."]
        if share > 0.1
        else []
    )
