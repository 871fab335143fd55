"""Codes one series of integers, each from those before it, its neighbours', and three guides.

A guide is a series that is already known. A fixed predictor gives the residual that is coded, and contexts of
adaptive counts give its odds. A network, where there is one, adds a mixture of logistics, each placed on one
guess at the value: a lidar's next range continues this surface, or that of the ring above, or the last one.
"""

from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.neighbours import COUNT
from o3d_nir.entropy.arithmetic import Coder, is_spent
from o3d_nir.entropy.mixing import COLUMNS, REACH, Mixer, code_mixed, logarithm, scramble, set_component
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.mlp import UNIT, Mlp, dense_layers
from o3d_nir.kernels.trace import Trace, record, wanted

LIMIT = 1 << 55
"""No integer in a series is larger in size."""

ZERO, LAST, LINEAR, STEADY, NEAR, MEAN, EDGE, CARRIED, NEAR_CARRIED, SLOPED = PREDICTORS = range(10)
"""The last three use the first guide."""

VALUE, STEP, BEND, CONTRAST = VIEWS = range(4)
"""What a guide shows of a row: its value, first or second difference, or difference from its neighbour."""

LEVELLED, NEIGHBOURS, GUIDE, HISTOGRAM, GUIDED, RUN, RECENT, EXACT = (1 << k for k in range(8))
"""The bit of each context. See `_set_contexts`."""

GUIDES, CONTEXTS, TERMS, COMPONENTS, INPUTS = 3, 8, 16, 6, 64

SCALES, SHARES, BLENDS, OUTPUTS = 0, COMPONENTS, 2 * COMPONENTS, 2 * COMPONENTS + 2 * TERMS
"""Where the network's outputs start. The first blend moves the first component, and the second all others."""

ANCHORS, LEVEL, RESIDUAL, TARGETS = TERMS, TERMS + COMPONENTS, TERMS + COMPONENTS + 1, TERMS + COMPONENTS + 2
"""Where a traced row's targets start, after its clamped terms."""


class Series(NamedTuple):
    """`values` and each guide are (rows,) int64, `near` is from `neighbours`, and `lines` numbers the rings.

    A guide's `shift` brings its differences to the size of this series' residuals. 2**`unit` is a small one.
    """

    values: Array
    near: Array
    lines: Array
    guides: tuple[Array, Array, Array]
    views: tuple[int, int, int]
    shifts: tuple[int, int, int]
    predictor: int
    unit: int


class Room(NamedTuple):
    """Space for a walk: each row's residual, and one row's contexts, terms, anchors and distribution."""

    residuals: Array
    contexts: Array
    terms: Array
    anchors: Array
    distribution: Array


def room(rows: int, has_network: bool) -> Room:
    shapes = (rows, CONTEXTS, TERMS, COMPONENTS, (COMPONENTS * has_network, len(COLUMNS)))
    return Room(*(np.zeros(shape, np.int64) for shape in shapes))


@inline
def _back(values: Array, i: int, steps: int) -> int:
    return values[np.uint64(max(i - steps, 0))]


@inline
def _at(values: Array, row: int) -> int:
    return values[np.uint64(row)]


@inline
def _clamp(value: int, size: int) -> int:
    return min(max(value, -size), size)


@inline
def _median(a: int, b: int, c: int) -> int:
    return max(min(a, b), min(max(a, b), c))


@inline
def _size(value: int) -> int:
    """256 log2(1 + |value|)."""
    return logarithm(abs(value) + 1)


@inline
def _bucket(value: int, shift: int) -> int:
    """Signed octaves for a shift of 8, and half octaves for 7."""
    size = _size(value) + (1 << shift - 1) >> shift
    return -size if value < 0 else size


@inline
def _view(guide: Array, view: int, i: int, near: int) -> int:
    if view == VALUE:
        return guide[i]
    if view == CONTRAST:
        return guide[i] - _at(guide, near)
    step = guide[i] - _back(guide, i, 1)
    return step if view == STEP else step - _back(guide, i, 1) + _back(guide, i, 2)


@inline
def _sloped(values: Array, guide: Array, i: int) -> int:
    """The line through the last row, and the latest before it at which the guide was different."""
    last, steps = _back(values, i, 1), 2
    while steps < 7 and _back(guide, i, steps) == _back(guide, i, 1):
        steps += 1
    run = _clamp(_back(guide, i, 1) - _back(guide, i, steps), 1 << 26)
    if run == 0:
        return last
    rise, ahead = (
        _clamp(last - _back(values, i, steps), 1 << 26),
        _clamp(guide[i] - _back(guide, i, 1), 1 << 26),
    )
    return last + (2 * rise * ahead + run) // (2 * run)


@inline
def _predict(values: Array, near: Array, guide: Array, predictor: int, i: int) -> int:
    if predictor == ZERO or i == 0:
        return 0
    last, second, above = _back(values, i, 1), _back(values, i, 2), _at(values, near[i, 0])
    if predictor == LAST:
        return last
    if predictor == LINEAR:
        return 2 * last - second
    if predictor == STEADY:
        third = _back(values, i, 3)
        return last + _median(last - second, second - third, third - _back(values, i, 4))
    if predictor == NEAR:
        return above
    if predictor == MEAN:
        return last + above + _at(values, near[i, 1]) + _median(last, above, _at(values, near[i, 2])) + 2 >> 2
    if predictor == EDGE:
        return _median(last, above, last + above - _at(values, near[i - 1, 0]))
    if predictor == CARRIED:
        return last + guide[i] - guide[i - 1]
    if predictor == NEAR_CARRIED:
        return above + guide[i] - _at(guide, near[i, 0])
    return _sloped(values, guide, i)


@kernel
def sample_residuals(values: Array, near: Array, guide: Array, rows: Array, found: Array) -> None:
    """For the encoder's choices: `found` is (predictors, len(rows))."""
    for predictor in range(len(found)):
        for k, i in enumerate(rows):
            found[predictor, k] = values[i] - _predict(values, near, guide, predictor, i)


@kernel
def sample_views(guide: Array, near: Array, rows: Array, found: Array) -> None:
    """For the encoder's choices: `found` is (views, len(rows))."""
    for view in range(len(found)):
        for k, i in enumerate(rows):
            found[view, k] = _view(guide, view, i, near[i, 0])


@inline
def _tag(series: Series, k: int, i: int, shift: int) -> int:
    """A guide as a context. Small values are often codes, so they are kept apart."""
    shown = _view(series.guides[k], series.views[k], i, series.near[i, 0])
    return shown if abs(shown) < 4 else _bucket(shown, shift) * 4


@inline
def _set_contexts(series: Series, room: Room, used: int, i: int, guess: int, level: int, run: int) -> None:
    values, near, residuals, contexts = series.values, series.near, room.residuals, room.contexts
    last, above = _back(values, i, 1) - guess, _at(values, near[i, 0]) - guess
    if used & LEVELLED:
        contexts[0] = scramble(level >> 7, _bucket(_back(residuals, i, 1), 8))
    if used & NEIGHBOURS:
        contexts[1] = scramble(_bucket(above, 7), _bucket(_at(values, near[i, 1]) - guess, 8))
    if used & GUIDE:
        contexts[2] = scramble(_tag(series, 0, i, 7), level >> 8)
    if used & HISTOGRAM:
        contexts[3] = scramble(guess + last, series.lines[i] if series.predictor == ZERO else last)
    if used & GUIDED:
        contexts[4] = scramble(scramble(_tag(series, 0, i, 8), _tag(series, 1, i, 8)), _tag(series, 2, i, 8))
    if used & RUN:
        contexts[5] = scramble(run, _back(residuals, i, 1))
    if used & RECENT:
        second = _back(values, i, 2) - guess
        contexts[6] = scramble(
            scramble(_bucket(last, 7), _bucket(second, 7)), _bucket(_back(values, i, 3) - guess, 8)
        )
    if used & EXACT:
        contexts[7] = scramble(scramble(guess, above), scramble(last, _tag(series, 0, i, 7)))


@inline
def _scaled(value: int, shift: int) -> int:
    return _clamp(value, REACH) << shift if shift > 0 else value >> -shift


@inline
def _input(value: int, unit: int) -> int:
    """sign(v) log2(1 + |v| / 2**unit) / 4."""
    size = _size(abs(value) >> unit) >> 1
    return -size if value < 0 else size


@kernel
def _describe(series: Series, room: Room, i: int, guess: int, level: int, before: int, inputs: Array) -> None:
    """Set the terms, the anchors and the network's inputs. `before` is the value before the last jump."""
    values, near, unit, terms, anchors = series.values, series.near, series.unit, room.terms, room.anchors
    last, second, above = _back(values, i, 1), _back(values, i, 2), _at(values, near[i, 0])
    terms[0], terms[1], terms[2] = last - guess, last - second, second - _back(values, i, 3)
    for k in range(COUNT):
        terms[3 + k] = _at(values, near[i, k]) - guess
        inputs[32 + k] = near[i, COUNT + k]
    terms[7] = above - _at(values, near[max(i - 1, 0), 0])
    terms[8] = _at(values, near[i, 1]) - above
    terms[9] = before - guess
    terms[10] = _sloped(values, series.guides[0], i) - guess
    for k in range(GUIDES):
        guide, shift = series.guides[k], series.shifts[k]
        shown = _view(guide, series.views[k], i, near[i, 0])
        terms[11 + k] = _scaled(shown, shift)
        own = max(unit - shift, 0)
        step, ahead = _view(guide, STEP, i, 0), guide[min(i + 1, len(guide) - 1)] - guide[i]
        contrast = _view(guide, CONTRAST, i, near[i, 0])
        inputs[36 + 6 * k] = _size(guide[i]) >> 2
        inputs[37 + 6 * k], inputs[38 + 6 * k] = _input(step, own), _input(ahead, own)
        inputs[39 + 6 * k], inputs[40 + 6 * k] = _input(contrast, own), _input(_view(guide, BEND, i, 0), own)
        inputs[41 + 6 * k] = _input(guide[i] - _at(guide, near[i, 1]), own)
        if k == 0:
            terms[14], terms[15] = _scaled(step, shift), _scaled(contrast, shift)
    anchors[0] = anchors[1] = 0
    anchors[2] = last - second if series.predictor == LAST else last - guess
    anchors[3], anchors[4], anchors[5] = terms[3], terms[9], terms[10]
    for k in range(COMPONENTS):
        anchors[k] = _clamp(anchors[k], REACH)
    bound = 8 << min(level >> 8, 32)
    for k in range(TERMS):
        inputs[k] = _input(terms[k], unit)
        inputs[TERMS + k] = abs(inputs[k])
        terms[k] = _clamp(terms[k], bound)
    inputs[54], inputs[55] = level - (unit << 8) >> 1, _size(guess) >> 2
    inputs[56], inputs[57] = _size(last) >> 2, min(series.lines[i], 256) * 16
    for k in range(3):
        inputs[58 + k] = _input(_back(room.residuals, i, k + 3), unit)
        inputs[61 + k] = abs(_input(_at(room.residuals, near[i, k]), unit))


@inline
def _distribute(room: Room, level: int, outputs: Array, start: int) -> None:
    first = others = 0
    for k in range(TERMS):
        first += _at(outputs, start + BLENDS + k) * room.terms[k]
        others += _at(outputs, start + BLENDS + TERMS + k) * room.terms[k]
    likeliest = -1 << 15
    for k in range(COMPONENTS):
        likeliest = max(likeliest, _at(outputs, start + SHARES + k))
    for k in range(COMPONENTS):
        centre = room.anchors[k] * UNIT + ((others if k else first) >> 2)
        log_scale = 2 * (level + _at(outputs, start + SCALES + k))
        set_component(
            room.distribution, k, centre, log_scale, 2 * (_at(outputs, start + SHARES + k) - likeliest)
        )


@kernel
def code_series(
    coder: Coder, series: Series, mixer: Mixer, used: int, depth: int, mlp: Mlp, room: Room, trace: Trace
) -> None:
    """Write `series.values`, or read into them. `used` has a bit for each of the mixer's contexts."""
    values, near, residuals = series.values, series.near, room.residuals
    recent = run = before = 0
    for i in range(len(values)):
        if i & 1023 == 0 and is_spent(coder):
            return
        guess = _clamp(_predict(values, near, series.guides[0], series.predictor, i), LIMIT)
        level = 3 * recent + _size(_at(residuals, near[i, 0])) >> 2
        row = -1
        if i == 0:
            # The first row is its own neighbour, whose value only the writer has.
            for k in range(len(mixer.slots)):
                mixer.slots[k] = 0
            residual = code_mixed(coder, mixer, room.distribution[:0], 1, 0, values[0])
        else:
            _set_contexts(series, room, used, i, guess, level, run)
            slot = 0
            for k in range(CONTEXTS):
                if used >> k & 1:
                    mixer.slots[slot] = room.contexts[k]
                    slot += 1
            traced = len(trace.inputs) > 0 and wanted(trace, 1.0)
            if traced or len(room.distribution):
                _describe(series, room, i, guess, level, before, mlp.values)
                row = record(trace, mlp.values) if traced else -1
            if len(room.distribution):
                _distribute(room, level, mlp.values, dense_layers(mlp, 0, len(mlp.layers)))
            residual = code_mixed(coder, mixer, room.distribution, level + 64 >> 8, depth, values[i] - guess)
        values[i] = _clamp(guess + residual, LIMIT)
        residuals[i] = residual = values[i] - guess
        if row >= 0:
            for k in range(TERMS):
                trace.targets[row, k] = room.terms[k]
            for k in range(COMPONENTS):
                trace.targets[row, ANCHORS + k] = room.anchors[k]
            trace.targets[row, LEVEL], trace.targets[row, RESIDUAL] = level / 256, _clamp(residual, REACH)
        if _size(values[i] - _back(values, i, 1)) > recent + 512:
            before = _back(values, i, 1)
        recent = 5 * recent + 3 * _size(residual) >> 3
        run = min(run + 1, 63) if residual == _back(residuals, i, 1) else 0
