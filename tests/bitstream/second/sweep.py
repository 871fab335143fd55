"""docs/format-sweep.md."""

from itertools import groupby
from math import floor, frexp, isnan
from math import tau as TURN

import numpy as np

from .coding import PRIORS, Network, Reader, read_names, read_weights, to_values, wrap
from .forms import Form, from_ranks, read_list, to_ranks, unfold
from .mixing import Mixer, clamp, hashed
from .neighbours import among_rings, starting
from .scan import AXES, Payload, Scan
from .sensor import cos_sin

F4 = np.dtype("<f4")


def f32(v):
    return float(np.float32(v))


def reals(reader, count):
    return read_list(reader, count).view(">f8").tolist()


def mixer_for(data, contexts, rows):
    return Mixer(data, contexts, min(max(rows.bit_length() + 1, 10), 18))


def cross(a, b):
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


class Sweeps(Scan):
    def __init__(self, shared):
        reader = Reader(shared)
        (name,) = read_names(reader)
        prior = Scan((PRIORS / f"sweep-{name.hex()}.prior").read_bytes()).experts
        *_, self.corrected = (reader.uint() for _ in range(5))
        for k, (method, network) in enumerate(prior):
            if self.corrected >> k & 1:
                tensors = [tensor for layer in network.layers for tensor in layer]
                changes = read_weights(reader, [tensor.shape for tensor in tensors])
                prior[k] = method, Network(list(map(np.add, tensors, changes, strict=True)))
        super().__init__(reader.rest)
        self.experts = prior + self.experts

    def decode(self, data, types, rows, voxels):
        if data[0] != 65:
            return super().decode(data, types, rows, voxels)
        self.payloads.append(Sweep(Reader(data[1:]), self.experts, types, rows))
        with np.errstate(all="ignore"):
            return self.payloads[-1].decode()


class Walk(Payload):
    """Version 1's series, with other neighbours and known series."""

    def __init__(self, sweep, near, rings, known):
        self.reader, self.experts, self.rows, self.methods = sweep.reader, sweep.experts, len(rings), []
        self.near, self.rings, self.series = near, rings, list(map(np.array, known))

    def read_apart(self):
        """A series that does not join the guides."""
        self.read_series()
        return self.series.pop()


class Sweep:
    def __init__(self, reader, experts, types, rows):
        self.reader, self.experts, self.types, self.rows = reader, experts, types, rows
        self.n, self.counts, self.arithmetic = (reader.uint() for _ in range(3))
        self.tick, self.radians, self.step = (reader.double() for _ in range(3))
        self.leads = read_list(reader, self.n).tolist()
        self.level, self.rise, self.phase, self.side, self.height, self.start = (
            reals(reader, self.n) for _ in range(6)
        )
        self.degree, self.by_firing, firings = (reader.uint() for _ in range(3))
        self.pose = reals(reader, 13 + 6 * self.degree)
        self.shakes = np.transpose([unfold(read_list(reader, firings)) for _ in range(6 * bool(firings))])
        self.pitch, coordinates = reader.sint(), reader.uint()
        self.narrow = F4 if coordinates & 1 and types["x"] == "<f8" else types["x"]
        self.scale = reader.scale() if coordinates & 2 else None
        self.blanks = read_list(reader, 3 * reader.uint()).reshape(3, -1)
        self.rising = sorted(range(self.n), key=self.rise.__getitem__)
        self.lasers = list(self.read_lasers(reader.blob()))
        self.ticks = list(self.read_clock(reader.blob(), [0] * rows, self.counts))
        count = reader.uint()
        self.strays = count and Payload(reader, experts, {axis: types[axis] for axis in AXES}, count)
        self.codings = {name: self.read_coding(dtype) for name, dtype in types.items() if name not in AXES}

    def read_coding(self, dtype):
        if (kind := self.reader.uint()) >= 2:
            return kind, *reals(self.reader, 4)
        form = Form(self.reader, dtype)
        return (kind, form, unfold(read_list(self.reader, self.n)), self.reader.blob()) if kind else (0, form)

    def read_lasers(self, data):
        n, mixer, laser = self.n, mixer_for(data, 7, self.rows), 0
        history, recent = [[0] * n, [0] * n], [0, 0]
        for _ in range(self.rows):
            for skipped in range(n):
                k, place = min(skipped, 1), self.rising.index(laser)
                around = (
                    laser,
                    self.rising[place - 1],
                    self.rising[(place + 1) % n],
                    laser - 1,
                    (laser + 1) % n,
                )
                h, b, a, p, later = (history[k][one] for one in around)
                e, low = h & 1, f"{h:048b}"[-24:]
                pairs = [
                    (laser, h & 3),
                    (0, h & 1023),
                    (h & 3, recent[k]),
                    (h & 7, (b & 7) + 8 * (a & 7)),
                    (h & 3, (p & 15) + 16 * (later & 3)),
                    (low.count("1"), (h & 3) + 4 * (b & 1) + 8 * (a & 1)),
                    (24 - len(low.rstrip(str(e))), e + 2 * (p & 7)),
                ]
                hit = e ^ (mixer.mixed([hashed(k + 2 * u, v) for u, v in pairs], None, 1, 0) != 0)
                history[k][laser], recent[k] = (2 * h + hit) % 2**48, (2 * recent[k] + hit) % 256
                if hit:
                    break
                laser = (laser + 1) % n
            yield laser

    def read_clock(self, data, hints, period):
        mixer, latest = mixer_for(data, 8, self.rows), [0] * self.n
        v = last = d1 = d2 = advance = drift = s1 = s2 = s3 = idle = 0
        for laser, hint in zip(self.lasers, hints, strict=True):
            k = 0 if laser > last else 1 if laser == last else 2
            t, pair = hashed(k, hint), hashed(laser, last)
            slots = [
                hashed(pair, t),
                hashed(hashed(s1, s2), hashed(s3, t)),
                hashed(pair, hashed(drift, t)),
                hashed(hashed(d1, d2), t),
                hashed(v % period, k),
                hashed(latest[laser] + advance - v, t),
                hashed(hashed(idle, s1), t),
                hashed(hashed(laser, v - latest[laser]), t),
            ]
            d2, d1 = d1, mixer.mixed(slots, None, s1.bit_length() if k else 1, 59)
            v = clamp(v + d1, 2**55)
            advance, latest[laser], last = v - latest[laser], v, laser
            drift = 0 if k == 2 else wrap(drift + d1, 64)
            if k and d1:
                s3, s2, s1, idle = s2, s1, d1, 0
            elif k == 2:
                idle += 1
            yield v

    def sweep(self):
        sign, eighth, latest = np.sign(self.pitch).item(), self.counts // 8, {}
        for laser, tick in zip(self.lasers, self.ticks, strict=True):
            before, swept = latest.get(laser, (self.ticks[0], 0))
            latest[laser] = tick, swept + (sign * (tick - before) + eighth) % self.counts - eighth
            yield latest[laser][1]

    def on_rings(self, rows):
        """The coded order, the place of each echo's pulse, and a walk."""
        rows = sorted(rows, key=lambda i: self.rising.index(self.lasers[i]))
        runs = [list(run) for _, run in groupby(rows, lambda i: (self.lasers[i], self.swept[i]))]
        order = [run[-1] for run in runs] + [i for run in runs for i in run[:-1]]
        pulses = dict(enumerate((k for k, run in enumerate(runs) for _ in run[:-1]), len(runs)))
        echoes = [int(len(run) > 1) for run in runs] + [2] * len(pulses)
        sizes = [
            len(list(run)) for _, run in groupby((self.lasers[i], k in pulses) for k, i in enumerate(order))
        ]
        half, sign = self.counts // 2, np.sign(self.pitch).item()
        u = [
            sign * (a + floor(p * self.radians / TURN * self.counts + 0.5))
            for a, p in zip(self.leads, self.phase, strict=True)
        ]
        ahead = [(one - u[0] + half) % self.counts - half for one in u]
        columns = [16 * (self.swept[i] + ahead[self.lasers[i]]) // abs(self.pitch) for i in order]
        rises = [floor(4096 * self.rise[laser]) for laser in self.rising]
        gaps = [rises[k] - rises[max(k - 1, 0)] for k in (self.rising.index(self.lasers[i]) for i in order)]
        near, offsets = among_rings(columns, sizes)
        for echo, pulse in pulses.items():
            near[echo], offsets[echo] = [*near[echo][:3], pulse], [*offsets[echo][:3], 0]
        rings = np.repeat(np.arange(len(sizes)), sizes).tolist()
        return order, pulses, Walk(self, (near, offsets), rings, [gaps, echoes, columns])

    def decode(self):
        self.swept, self.firings = list(self.sweep()), np.cumsum(np.diff(self.lasers, prepend=0) < 0).tolist()
        self.clock = self.firings if self.by_firing else self.swept
        self.span = min(self.clock), max(self.clock)
        order, _, walk = self.on_rings(range(self.rows))
        self.kinds, self.ranges, self.nudges = np.zeros((3, self.rows), np.int64)
        self.kinds[order] = walk.read_apart()
        columns = {axis: np.zeros(self.rows, self.types[axis]) for axis in AXES}
        self.read_returns(columns)
        if blank := [i for i in order if self.kinds[i] == 1]:
            marks = Walk(self, starting(len(blank)), [0] * len(blank), []).read_series()
            for axis, ranks in zip(AXES, self.blanks, strict=True):
                columns[axis][blank] = from_ranks(ranks[marks], self.types[axis])
        for axis, values in self.strays.decode(None, last=False).items() if self.strays else ():
            columns[axis][self.kinds == 2] = values
        walk.series.append(self.ranges[order])
        for name, (kind, *coding) in self.codings.items():
            if kind == 0:
                columns[name] = coding[0].values(walk.read_series())[np.argsort(order)]
                walk.series.append(self.ranges[order])
            elif kind == 1:
                clock = self.read_clock(coding[2], np.diff(self.ticks, prepend=0).tolist(), 2**60)
                columns[name] = coding[0].values(np.array(list(clock)) + coding[1][self.lasers])
            else:
                ranks = self.formula(columns, self.types[name], kind, *coding)
                columns[name] = from_ranks(ranks + walk.read_apart()[np.argsort(order)], self.types[name])
        assert not self.reader.rest
        return columns

    def formula(self, columns, dtype, kind, factor, offset, period, low):
        x, y, z = (columns[axis].astype(float) for axis in AXES)
        d, _, angles = np.transpose([self.polar(i) for i in range(self.rows)])
        v = [d * (self.kinds == 0), self.ranges, np.sqrt(x * x + y * y + z * z), angles][
            kind - 2
        ] * factor + offset
        v = v - period * np.floor((v - low) / period) if period else v
        v = np.where(abs(v) < 2**53, v, 0)
        return to_ranks(v.astype(dtype)) if dtype.kind == "f" else np.floor(v + 0.5).astype(np.int64)

    def read_returns(self, columns):
        order, pulses, walk = self.on_rings(np.flatnonzero(self.kinds == 0).tolist())
        ranges = walk.read_apart()
        self.ranges[order] = ranges + [ranges[pulses[k]] if k in pulses else 0 for k in range(len(order))]
        self.nudges[order] = walk.read_apart()
        d, guesses, ties = (np.array(part) for part in zip(*map(self.guess, order), strict=True))
        for axis, guess, tie in zip(AXES, guesses.T, ties.T, strict=True):
            n = self.integers(guess)
            low, high = (self.values(n + k).astype(float) for k in (0, 1))
            spread = np.nan_to_num(abs(d) * (0 if self.scale else 4) / abs(guess), nan=2**40).clip(0, 2**40)
            lean = np.nan_to_num(np.floor(7 * (guess - low) / (high - low) + 0.5), nan=3).clip(-3, 3)
            walk.series += [spread.astype(np.int64), lean.astype(np.int64), tie]
            columns[axis][order] = self.values(n + walk.read_series())

    def integers(self, v):
        if not self.scale:
            return to_ranks(v.astype(self.narrow))
        step, divisor, offset = map(float, self.scale)
        return np.floor((v * divisor - offset) / step + 0.5).clip(-(2**44), 2**44).astype(np.int64)

    def values(self, n):
        return to_values(n, self.scale, self.narrow) if self.scale else from_ranks(n, self.narrow)

    def r(self, bit, v):
        return f32(v) if self.arithmetic & bit else v

    def next(self, i, a):
        if not self.arithmetic & 8:
            return a + int(self.nudges[i]) * 2**-23
        return float(from_ranks(to_ranks(np.array([a], F4)) + self.nudges[i], F4)[0])

    def wave(self, a):
        return [self.r(16, v) for v in cos_sin(a / TURN)]

    def polar(self, i):
        laser = self.lasers[i]
        rotor = self.r(2, (self.ticks[i] + self.leads[laser]) % self.counts * self.tick)
        d = self.r(1, int(self.ranges[i]) * self.step + self.start[laser])
        return d, rotor, self.next(i, self.r(4, rotor + self.phase[laser]) * self.radians)

    def guess(self, i):
        r, laser, (d, rotor, angle), ties = self.r, self.lasers[i], self.polar(i), [0, 0]
        c, s = self.wave(angle)
        if self.arithmetic & 128:
            (p, q), (u, v) = (
                self.wave(self.next(i, rotor * self.radians)),
                self.wave(self.phase[laser] * self.radians),
            )
            c, s = r(16, r(32, p * u) - r(32, q * v)), r(16, r(32, q * u) + r(32, p * v))
        elif self.arithmetic & 16:
            errors = [(v - f32(v)) * 2.0 ** (24 - frexp(v)[1]) for v in cos_sin(angle / TURN)]
            ties = [np.sign(o) * sum(k / 64 < abs(o) for k in (28, 30, 31)) for o in errors]
        level, side = self.level[laser], self.side[laser]
        x, y = (d * r(32, level * v) if self.arithmetic & 64 else r(32, d * level) * v for v in (c, s))
        x, y, z = self.moved(
            i, np.array([x - side * s, y + side * c, d * self.rise[laser] + self.height[laser]])
        )
        matrix = [self.pose[k : k + 3] for k in (0, 3, 6)]
        guess = [
            a * x + b * y + c * z + origin for (a, b, c), origin in zip(matrix, self.pose[9:12], strict=True)
        ]
        return (
            d,
            [0.0 if isnan(v) else v for v in guess],
            [floor(a * ties[0] + b * ties[1] + 0.5) for a, b, _ in matrix],
        )

    def moved(self, i, p):
        if not self.degree:
            return p
        (low, high), twist = self.span, 0
        time = (2 * (self.clock[i] - low) - (high - low)) / max(high - low, 1) + self.pose[12] * self.lasers[
            i
        ]
        for power in np.reshape(self.pose[13:], (-1, 6))[::-1]:
            twist = (twist + power) * time
        if len(self.shakes):
            twist += self.shakes[min(self.firings[i], len(self.shakes) - 1)] * np.repeat([2**-25, 2**-22], 3)
        w, once = twist[:3], cross(twist[:3], p)
        return p + (once + cross(w, once)) * (2 / (1 + w[0] * w[0] + w[1] * w[1] + w[2] * w[2])) + twist[3:]
