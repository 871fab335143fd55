"""Tells which laser took each row, and in what order the lasers fire."""

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.sweep import robust
from o3d_nir.codecs.scan.sweep.firing import firings_of
from o3d_nir.codecs.scan.sweep.lidar import MAX_LASERS

SHARP = 3e-7
"""In radians: about how far float32 alone blurs an elevation."""

_WIDTHS = (1e-4, 6e-4)
"""Elevations nearer than this are one laser's, if they are sharp and if they are not."""

_LEAST_LASERS = 4
_MOST_MATCHED_COUNTS = 1 << 17


def by_elevation(elevations: Array, blur: float) -> tuple[Array, Array] | None:
    """Each row's nearest laser, and whether it lies on that one's cone. None unless there are cones."""
    width, ordered = max(_WIDTHS[int(blur > SHARP)], 4 * blur), np.sort(elevations[np.isfinite(elevations)])
    if not len(ordered):
        return None
    crowds = np.searchsorted(ordered, ordered + width) - np.searchsorted(ordered, ordered - width)
    # Rows that are no laser's are spread thinly, and a laser has to stand out from them.
    thin = np.count_nonzero(crowds < crowds.max() / 16)
    background = 2 * width * thin / max(ordered[-1] - ordered[0], width)
    cores = ordered[crowds >= min(3 + 6 * background, max(crowds.max() / 16, 3))]
    starts = np.flatnonzero(np.diff(cores, prepend=-np.inf, append=np.inf) > width) if len(cores) else cores
    if not _LEAST_LASERS < len(starts) <= MAX_LASERS + 1:
        return None
    centres = cores[(starts[:-1] + starts[1:]) // 2]
    lasers = np.searchsorted((centres[:-1] + centres[1:]) / 2, elevations)
    on_cone = np.abs(elevations - centres[lasers]) < max(width, 16 * blur)
    return (lasers, on_cone) if on_cone.mean() > 0.3 else None


def by_place(lasers: Array, known: Array, rows: int) -> Array | None:
    """Every row's laser if the cloud is organised, by firings or rings, given those of `known` rows."""
    count, places = int(lasers.max()) + 1, np.arange(rows)
    sample = slice(None, None, len(known) // 4096 + 1 | 1)
    for lines in range(count, min(2 * count + 32, MAX_LASERS) + 1):
        for line_of in (lambda at, n=lines: at % n, lambda at, n=lines: at * n // rows):
            own, usual = line_of(known[sample]), np.zeros(lines, np.int64)
            usual[own] = lasers[sample]
            if np.mean(usual[own] == lasers[sample]) > 0.98:
                return np.asarray(line_of(places))
    return None


def carried(values: Array, known: Array, rows: int) -> Array:
    """For every row, the value of the last `known` row, or of the first."""
    return np.asarray(values[np.maximum(np.searchsorted(known, np.arange(rows), side="right") - 1, 0)])


def in_firing_order(lasers: Array) -> Array:
    """The same lasers, numbered so that few rows have a lower one than the row before."""
    _, first, lasers = np.unique(lasers, return_index=True, return_inverse=True)
    count = len(first)
    follows = np.bincount(lasers[:-1] * count + lasers[1:], minlength=count * count).reshape(count, count)
    lead = follows - follows.T
    order = [int(lasers[0])]
    while len(order) < count:
        wanted = follows[order[-1]] - 1e-9 * first
        wanted[order] = -np.inf
        order.append(int(wanted.argmax()))
    for _ in range(8):
        before = order.copy()
        for laser in before:
            place = order.index(laser)
            del order[place]
            gains = np.append(0, np.cumsum(lead[order, laser]))
            order.insert(place if gains[place] == gains.max() else int(gains.argmax()), laser)
        if order == before:
            break
    return np.asarray(np.argsort(np.roll(order, -order.index(lasers[0])))[lasers])


def is_ring_by_ring(lasers: Array) -> bool:
    return bool(np.count_nonzero(np.diff(lasers)) < len(lasers) / 8)


def delays(clock: Array, lasers: Array, firings: Array, count: int) -> Array:
    """How far each laser's int64 `clock` is ahead of the others' in a firing. The busiest laser's is 0."""
    found = np.zeros(count, np.int64)
    if is_ring_by_ring(lasers):
        return found
    sizes, order = np.bincount(lasers, minlength=count), np.argsort(lasers.astype(np.int16), kind="stable")
    own_rows = np.split(order, np.cumsum(sizes)[:-1])
    starts, seen = np.zeros(firings[-1] + 1, np.int64), np.zeros(firings[-1] + 1, bool)
    for laser in np.argsort(-sizes, kind="stable"):
        rows = own_rows[laser]
        if len(shared := rows[seen[firings[rows]]]):
            found[laser] = np.sort(clock[shared] - starts[firings[shared]])[len(shared) // 2]
        fresh = rows[~seen[firings[rows]]]
        starts[firings[fresh]], seen[firings[fresh]] = clock[fresh] - found[laser], True
    return found


def ring_leads(ticks: Array, lasers: Array, count: int, counts: int) -> Array:
    """For rings that follow each other: the shifts at which their ticks are most often the busiest ring's."""
    found = np.zeros(count, np.int64)
    if counts > _MOST_MATCHED_COUNTS or abs(usual_pitch(ticks, lasers, counts)) == 1:
        return found

    def spectrum(laser: int) -> Array:
        return np.fft.rfft(np.bincount(ticks[lasers == laser] % counts, minlength=counts) > 0)

    shifts = np.arange(-counts // 24, counts // 24)
    busiest = spectrum(int(np.bincount(lasers).argmax())).conj()
    for laser in range(count):
        matches = np.fft.irfft(spectrum(laser) * busiest, counts)[shifts]
        found[laser] = shifts[(matches - np.abs(shifts) / counts).argmax()]
    return found


def first_to_fire(ticks: Array, lasers: Array, firings: Array, rises: Array) -> int:
    """The laser before which the rotor's pace varies, or else the first of a sorted column of beams."""
    steps, passed = np.diff(ticks), np.diff(firings)
    if is_ring_by_ring(lasers) or not passed.any():
        return 0
    uneven = np.flatnonzero((steps != np.median(steps[passed > 0]) * passed) & (np.diff(lasers) != 0))
    before, after, count = lasers[uneven], lasers[uneven + 1], len(rises)
    edges = np.bincount(before + 1, minlength=count + 1) - np.bincount(after + 1, minlength=count + 1)
    jumps = np.abs(rises - np.roll(rises, 1))
    votes = np.cumsum(edges)[:count] + np.count_nonzero(after < before) + 0.5 * (jumps > 0.9 * np.ptp(rises))
    return int(votes.argmax())


def filled_ticks(ticks: Array, known: Array, lasers: Array, pitch: int) -> Array:
    """Every row's tick, given the unwrapped `ticks` of the `known` rows. The others keep the pace."""
    if len(known) == len(lasers):
        return ticks
    beats = np.arange(len(lasers)) if is_ring_by_ring(lasers) else firings_of(lasers)
    ahead = np.zeros(len(lasers), np.int64)
    ahead[:] = carried(ticks - pitch * beats[known], known, len(lasers))
    # A firing that has a known row takes that row's tick.
    first = np.minimum(np.searchsorted(beats[known], beats), len(known) - 1)
    early = (beats[known[first]] == beats) & (known[first] > np.arange(len(lasers)))
    return np.where(early, ticks[first], ahead + pitch * beats)


def usual_pitch(ticks: Array, lasers: Array, counts: int) -> int:
    """The ticks from one of a laser's pulses to the next."""
    first, second = robust.lagged(lasers, 1)
    steps = robust.wrapped(ticks[second] - ticks[first], counts)
    return (int(np.median(steps[steps != 0])) if steps.any() else 0) or 1
