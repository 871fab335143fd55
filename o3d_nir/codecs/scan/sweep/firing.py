"""Codes what follows the firing order, in the rows' own order: their lasers, ticks and times.

Lasers are numbered in firing order, so a row whose laser is lower than the last starts a firing.
"""

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.prediction import LIMIT
from o3d_nir.entropy.arithmetic import Coder, is_spent
from o3d_nir.entropy.mixing import COLUMNS, MAX_LENGTH, Mixer, code_mixed, scramble
from o3d_nir.kernels.jit import kernel
from o3d_nir.kernels.lanes import bit_length, lowest_bit

_NO_DISTRIBUTION = np.zeros((0, len(COLUMNS)), np.int64)


def firings_of(lasers: Array) -> Array:
    return np.cumsum(np.diff(lasers, prepend=0) < 0)


def walk_lasers(coder: Coder, lasers: Array, rises: Array) -> None:
    """Write each row's laser, or read into them. `rises` orders the lasers by elevation."""
    rising = np.argsort(rises, kind="stable")
    beside = np.empty((len(rises), 2), np.int64)
    beside[rising, 0], beside[rising, 1] = np.roll(rising, 1), np.roll(rising, -1)
    history = np.zeros((2, len(rises)), np.int64)
    _code_lasers(coder, Mixer.start(7, len(lasers), False), _NO_DISTRIBUTION, lasers, beside, history)
    wire.require(not is_spent(coder), "a lidar's lasers end too early")


def walk_clock(coder: Coder, values: Array, lasers: Array, count: int, hints: Array, period: int) -> None:
    """Write ticks or times, or read into them. `hints` tell of each step, and the `period` is a turn."""
    mixer, latest = Mixer.start(8, len(values), False), np.zeros(count, np.int64)
    _code_clock(coder, mixer, _NO_DISTRIBUTION, values, lasers, hints, period, latest)
    wire.require(not is_spent(coder), "a lidar's ticks or times end too early")


@kernel
def _code_lasers(
    coder: Coder, mixer: Mixer, none: Array, lasers: Array, beside: Array, history: Array
) -> None:
    """Asks of the last row's laser, and then of each after it, whether it is this row's.

    `history` holds each laser's latest answers: first as the last row's, then as a later one.
    """
    count, slots = len(beside), mixer.slots
    laser = recent = repeats = 0
    for i in range(len(lasers)):
        if i & 1023 == 0 and is_spent(coder):
            return
        for skipped in range(count):
            kind = min(skipped, 1)
            own, before = history[kind, laser], recent if skipped else repeats
            below, above = history[kind, beside[laser, 0]], history[kind, beside[laser, 1]]
            earlier, later = history[kind, (laser + count - 1) % count], history[kind, (laser + 1) % count]
            usual = own & 0xFFFFFF
            often = 0
            while usual:
                usual, often = usual & usual - 1, often + 1
            streak = lowest_bit(own ^ -(own & 1) | 1 << 24)
            slots[0] = scramble(kind + 2 * laser, own & 3)
            slots[1] = scramble(kind, own & 0x3FF)
            slots[2] = scramble(kind + 2 * (own & 3), before & 0xFF)
            slots[3] = scramble(kind + 2 * (own & 7), (below & 7) + 8 * (above & 7))
            slots[4] = scramble(kind + 2 * (own & 3), (earlier & 15) + 16 * (later & 3))
            slots[5] = scramble(kind + 2 * often, (own & 3) + 4 * (below & 1) + 8 * (above & 1))
            slots[6] = scramble(kind + 2 * streak, (own & 1) + 2 * (earlier & 7))
            # The likelier answer is coded as 0, which takes one decision.
            expected = own & 1
            hit = int(lasers[i] == laser)
            hit = expected ^ int(code_mixed(coder, mixer, none, 1, 0, hit ^ expected) != 0)
            history[kind, laser] = (own << 1 | hit) & 0xFFFFFFFFFFFF
            if skipped:
                recent = (recent << 1 | hit) & 0xFF
            else:
                repeats = (repeats << 1 | hit) & 0xFF
            if hit:
                break
            laser = (laser + 1) % count
        lasers[i] = laser


@kernel
def _code_clock(
    coder: Coder,
    mixer: Mixer,
    none: Array,
    values: Array,
    lasers: Array,
    hints: Array,
    period: int,
    latest: Array,
) -> None:
    """Counts learn the very steps from row to row. `latest` is each laser's last value."""
    slots = mixer.slots
    value = last = step = earlier_step = advance = drift = stride = earlier_stride = third_stride = idle = 0
    for i in range(len(values)):
        if i & 1023 == 0 and is_spent(coder):
            return
        laser = lasers[i]
        kind = 0 if laser > last else 1 if laser == last else 2
        hint = scramble(kind, hints[i])
        # The step after which this laser has advanced as far as the last row's did.
        alike = latest[laser] + advance - value
        slots[0] = scramble(scramble(laser, last), hint)
        slots[1] = scramble(scramble(stride, earlier_stride), scramble(third_stride, hint))
        slots[2] = scramble(scramble(laser, last), scramble(drift, hint))
        slots[3] = scramble(scramble(step, earlier_step), hint)
        slots[4] = scramble(value % period, kind)
        slots[5] = scramble(alike, hint)
        slots[6] = scramble(scramble(idle, stride), hint)
        slots[7] = scramble(scramble(laser, value - latest[laser]), hint)
        length = bit_length(abs(stride)) if kind else 1
        earlier_step, step = step, code_mixed(coder, mixer, none, length, MAX_LENGTH, values[i] - value)
        values[i] = value = min(max(value + step, -LIMIT), LIMIT)
        advance, latest[laser] = value - latest[laser], value
        drift = 0 if kind == 2 else drift + step
        if kind and step:
            third_stride, earlier_stride, stride, idle = earlier_stride, stride, step, 0
        elif kind == 2:
            idle += 1
        last = laser
