"""Chooses how each field beside a sweep's positions is coded."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import form_search, methods
from o3d_nir.codecs.scan.forms import ranks
from o3d_nir.codecs.scan.prediction import LIMIT
from o3d_nir.codecs.scan.series import Setting, capacity
from o3d_nir.codecs.scan.sweep import lasers, robust
from o3d_nir.codecs.scan.sweep.derived import Coding, Derived, Measured, Quantity, Timed
from o3d_nir.codecs.scan.sweep.geometry import RETURN, Geometry
from o3d_nir.codecs.scan.sweep.rings import Rings
from o3d_nir.entropy import arithmetic
from o3d_nir.kernels.angles import TURN

_SAMPLE = 512
_LENGTH_FACTORS = (1.0, 100.0, 1000.0)
_TURNS = (TURN, 360.0, 36000.0, 1.0)


class Coded(NamedTuple):
    """`series` is in the order of the rings, and None for a coding that has none."""

    coding: Coding
    series: Array | None


def choose(
    column: Array, geometry: Geometry, rings: Rings, kinds: Array, quantities: Callable[[Quantity], Array]
) -> Coded:
    formed = form_search.choose(column[rings.rows])
    measured = Coded(Measured(formed.form), formed.integers)
    steps = np.diff(formed.integers.astype(np.float64))
    if np.count_nonzero(steps) < len(steps) / 64:
        return measured
    returns = np.flatnonzero(kinds == RETURN)
    rows = returns[:: len(returns) // _SAMPLE + 1]
    derived, cost = _formula(column[rows], lambda quantity: quantities(quantity)[rows])
    if cost < robust.rough_bits(steps) - 0.5 + 8 * len(formed.form.to_bytes()) / len(column):
        return Coded(derived, (ranks(column) - derived.guesses(quantities, column.dtype))[rings.rows])
    clocks = list(_clocks(column, geometry))
    if clocks:
        timed = min(clocks, key=lambda one: len(one.to_bytes()))
        size = len(timed.to_bytes()) - len(formed.form.to_bytes())
        if size < len(column) / 64 or size < _counted_size(formed.integers, rings.scene().setting):
            return Coded(timed, None)
    return measured


def _formula(values: Array, quantities: Callable[[Quantity], Array]) -> tuple[Derived, float]:
    """The formula that misses these values least, and about the bits that a miss takes."""
    numbers = ranks(values).astype(np.float64)
    costs = {one: robust.rough_bits(numbers - one.guesses(quantities, values.dtype)) for one in _FORMULAS}
    return min(costs.items(), key=lambda pair: pair[1])


def _formulas() -> Iterator[Derived]:
    yield Derived(Quantity.RANGE)
    for quantity in (Quantity.DISTANCE, Quantity.NORM):
        yield from (Derived(quantity, factor) for factor in _LENGTH_FACTORS)
    for turn in _TURNS:
        yield Derived(Quantity.AZIMUTH, turn / TURN)
        for sign in (1, -1):
            for quarters in range(4):
                for low in (0.0, -turn / 2):
                    yield Derived(Quantity.AZIMUTH, sign * turn / TURN, quarters * turn / 4, turn, low)


_FORMULAS = tuple(_formulas())


def _clocks(column: Array, geometry: Geometry) -> Iterator[Timed]:
    """The codings as a time, if the values mostly rise from each of a laser's rows to its next."""
    shots = geometry.shots
    first, second = robust.lagged(shots.lasers[: 1 << 14], 1)
    with np.errstate(all="ignore"):
        if np.mean(column[second] >= column[first]) < 0.95:
            return
    chosen = form_search.choose(column)
    for formed in (chosen, *([form_search.plain(column)] if column.dtype.kind == "f" else [])):
        if np.abs(formed.integers.astype(np.float64)).max() < LIMIT // 4:
            delays = lasers.delays(formed.integers, shots.lasers, geometry.firings, len(geometry.lidar.beams))
            timed, coder = Timed(formed.form, delays, b""), arithmetic.writer(capacity(column))
            timed.walk(coder, formed.integers - delays[shots.lasers], shots)
            yield replace(timed, coded=arithmetic.finish(coder))


def _counted_size(series: Array, setting: Setting) -> float:
    if np.abs(series.astype(np.float64)).max() > LIMIT:
        return math.inf
    return len(setting.write(series, methods.choose(series, setting, thorough=False, searches=False)))
