"""Finds the steps in which a lidar counts its ranges and its azimuths."""

from collections.abc import Iterable

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.sweep import robust
from o3d_nir.codecs.scan.sweep.lidar import MAX_COUNTS
from o3d_nir.kernels.angles import TURN

_SAMPLE = 1024
_MOST_TICKS_A_PITCH = 64
_ROUND_COUNTS = (36000, 72000, 360000, *(1 << k for k in range(9, 17)), 900, 1800, 2000, 3600, 4000, 18000)
_ROUND_STEPS = (0.001, 0.002, 0.0025, 0.004, 0.005, 0.01)
"""Decimal and binary units, which are tried as well where noise hides the smallest step."""


def range_step(distances: Array, noise: Array, lasers: Array) -> float | None:
    first, second = robust.scattered(lasers, _SAMPLE)
    differences, blur = distances[second] - distances[first], noise[first] + noise[second]
    order = np.lexsort((distances, lasers))
    gaps = np.diff(distances[order])
    gaps = np.sort(gaps[(gaps > 8 * noise[order[1:]]) & (np.diff(lasers[order]) == 0)])
    candidates = list(_ROUND_STEPS)
    for share in (0.03, 0.3) if len(gaps) else ():
        least = gaps[int(share * len(gaps))]
        step = _refined(float(np.median(gaps[np.abs(gaps - least) < 0.3 * least])), differences)
        candidates += [float(f"{step:.4g}"), step]
    return _coarsest(differences, blur, candidates)


def counts_of_steps(steps: Array, noise: Array, drifting: bool) -> int | None:
    """The ticks in a turn, from the azimuth's `steps` between a laser's pulses."""
    steps = np.abs(steps)
    clear = np.flatnonzero((steps > 4 * noise) & (noise <= np.median(noise))) if len(steps) else steps
    if len(clear) < 32:
        return None
    clear = clear[:: len(clear) // _SAMPLE + 1]
    steps, noise = steps[clear], noise[clear]
    usual = float(steps[np.abs(steps - np.sort(steps)[len(steps) // 2]) <= 4 * noise].mean())
    measured = [round(TURN * k / usual, 6 * drifting) for k in range(1, _MOST_TICKS_A_PITCH + 1)]
    return _counts(steps, noise, [*_ROUND_COUNTS, *measured], 0.01 * drifting)


def counts_of_azimuths(azimuths: Array, noise: Array, lasers: Array, likely: int | None) -> int | None:
    """The ticks in a turn to which a laser's azimuths keep all the way round."""
    first, second = robust.scattered(lasers, _SAMPLE)
    steps = robust.wrapped(azimuths[second] - azimuths[first], TURN)
    near = range(likely - 2, likely + 3) if likely else ()
    return _counts(steps, noise[first] + noise[second], [*_ROUND_COUNTS, *near])


def _counts(steps: Array, noise: Array, candidates: Iterable[float], drift: float = 0) -> int | None:
    """A vehicle's own turning adds to the rotor's, by up to the share `drift`."""
    if not (tick := _coarsest(steps, noise, [TURN / one for one in candidates if 4 <= one <= MAX_COUNTS])):
        return None
    counts = round(TURN / tick)
    nearest = min(
        [*_ROUND_COUNTS, *(36000 // k for k in range(1, 200) if 36000 % k == 0)],
        key=lambda own: abs(own - counts),
    )
    counts = nearest if abs(nearest - counts) <= drift * counts else counts
    # Drivers count in hundredths of a degree, even where every firing falls on a multiple of them.
    shown = drift or 4 * np.median(noise) < TURN / 36000
    return 36000 if shown and 36000 % counts == 0 else counts


def phases(values: Array, step: float, noise: Array, lasers: Array, count: int) -> Array:
    """What each laser's values leave over when they are counted in this step, within half of it."""
    weights, angles = 1 / (noise**2 + (step / 16) ** 2), values * (TURN / step)
    sines, cosines = (np.bincount(lasers, weights * wave(angles), count) for wave in (np.sin, np.cos))
    return np.asarray(np.arctan2(sines, cosines) * (step / TURN))


def _refined(step: float, differences: Array) -> float:
    """Longer and longer multiples give the step ever more closely."""
    for longest in (8, 128, 4096, 1 << 17):
        multiples = np.rint(differences / step)
        usable = (multiples != 0) & (np.abs(multiples) <= longest)
        if usable.sum() > 8:
            weights = np.abs(multiples[usable])
            estimates = differences[usable] / multiples[usable]
            step = float(np.median(estimates[weights >= np.median(weights)]))
    return step


def _coarsest(differences: Array, noise: Array, candidates: Iterable[float]) -> float | None:
    """The step whose multiples these are. Among equals, a longer or an earlier one is preferred."""
    best, least = None, np.inf
    telling = np.abs(differences) > 4 * noise
    differences, noise = differences[telling], noise[telling]
    for step in candidates if len(differences) >= 32 else ():
        errors = robust.wrapped(differences, step)
        # Differences far below a step would pass for a multiple of any.
        if np.mean((np.abs(errors) < step / 8) & (np.abs(differences) > step / 2)) > 0.45:
            bits = robust.rough_bits(errors / noise) - 0.1 * np.log2(step)
            best, least = (step, bits) if bits < least - 0.02 else (best, least)
    return best
