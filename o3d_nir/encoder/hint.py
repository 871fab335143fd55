"""Tells what --max-error would save, where exact floats spend most of their bits on noise."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.container import Header, Section
from o3d_nir.cloud import AXES, Cloud, Source
from o3d_nir.codecs.base import EFFORTS, Job
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.codecs.scan.sweep.recognised import SWEEP_MODEL
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.routes import plain_stream
from o3d_nir.formats.table import Table
from o3d_nir.metrics.markers import random_rows
from o3d_nir.spatial.grids import looks_like_degrees

_SAMPLE_ROWS, _PROBES = 2048, 31
_LEAST_ROWS, _LEAST_FAST_ROWS = 1 << 15, 1 << 19
"""On fewer, the sample would take over a twentieth of the time."""

_LEAST_BITS, _LEAST_GAIN = 24, 1.5


def precision_note(
    table: Table, load: Callable[[], Cloud], size: int, sections: Iterable[Section], options: Options
) -> tuple[str, ...]:
    """For a table that took `size` bytes in these `sections`. `load` gives its rows, or a run of them."""
    # A recognised lidar is coded at its sensor's precision already, and its sample would take seconds.
    if any(section.model == SWEEP_MODEL for section in sections):
        return ()
    least = _LEAST_ROWS if EFFORTS[options.effort].thorough else _LEAST_FAST_ROWS
    floats = all(table.head[axis].dtype.kind == "f" for axis in AXES)
    if not (options.is_exact and floats and table.rows >= least and 8 * size >= _LEAST_BITS * table.rows):
        return ()
    cloud = load()
    if formats.in_degrees(cloud) or looks_like_degrees(cloud) or not (limit := _evident_precision(cloud)):
        return ()
    # A run, since prediction depends on the rows' order.
    sample = cloud.take(slice(len(cloud) // 2, len(cloud) // 2 + _SAMPLE_ROWS))
    exact = Prepared(sample, Header(dict(sample.dtypes), Source(), sample.scaling))
    before, after = (
        plain_stream(one.cloud, one.header, ScanEncoder(), Job(effort="fast")).size
        for one in (exact, exact.within(limit))
    )
    if before < _LEAST_GAIN * after:
        return ()
    return (
        f"These floats are far finer than the points' spacing; --max-error {limit:g} "
        f"would make this file about {before / after:.2g} times smaller.",
    )


def _evident_precision(cloud: Cloud) -> float | None:
    """1, 2 or 5 times a power of ten, up to an eighth of the usual distance to the nearest other point."""
    axes, nearest = np.ascontiguousarray(cloud.positions.T), []
    with np.errstate(all="ignore"):
        for probe in random_rows(cloud, _PROBES).positions:
            squares = np.square(axes - probe[:, None]).sum(axis=0)
            nearest.append(squares.min(initial=np.inf, where=squares > 0))
    found = [square for square in nearest if square < np.inf]
    most = math.sqrt(np.median(found)) / 8 if found else 0
    if not 1e-8 < most < 1e14:
        return None
    power = math.floor(math.log10(most))
    return float(f"{max(digit for digit in (1, 2, 5) if digit == 1 or digit * 10.0**power <= most)}e{power}")
