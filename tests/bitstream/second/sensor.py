"""The sections "Sensor" and "Motion" of docs/format-scan.md."""

from itertools import islice
from math import floor, sqrt
from math import tau as TURN

import numpy as np

from .forms import from_ranks, read_list, read_rows, to_ranks, unfold
from .mixing import Mixer, clamp, hashed, size


def ratio(u):
    t = 1
    for k in range(12, 0, -2):
        t = 1 - u * (1 / (k * (k + 1))) * t
    return t


def cos_sin(turns):
    n = floor(4 * turns + 0.5)
    x = (turns - 0.25 * n) * TURN
    s = x * ratio(x * x)
    c = sqrt(1 - s * s)
    return [(c, s), (-s, c), (-c, -s), (s, -c)][n % 4]


def azimuth(x, y):
    b, a = sorted([abs(x), abs(y)])
    if a == 0:
        return 0
    a += sqrt(a * a + b * b)
    u, t = b / (a + sqrt(a * a + b * b)), 0
    for k in range(15, 0, -2):
        t = 1 / k - u * u * t
    t = u * t * (4 / TURN)
    t = 0.25 - t if abs(y) > abs(x) else t
    t = 0.5 - t if x < 0 else t
    return -t if y < 0 else t


class Sensor:
    def __init__(self, reader):
        rings, precision, self.follow = reader.uint(), reader.uint(), reader.uint()
        self.counts, self.spacing = reader.sint(), reader.double()
        self.sizes = read_list(reader, rings).tolist()
        units = 2**precision, 2**precision, 32, 32, 32
        self.lasers = np.transpose([unfold(read_list(reader, rings)) / unit for unit in units]).tolist()
        self.mixer, self.recent = Mixer(reader.blob(), 3 if self.follow else 1, 15), [0, 0, 0]

    def miss(self, k, guess, jump):
        guess = clamp(guess, 2**36)
        n, a = floor(guess + 0.5), self.recent[k]
        m = size(floor(512 - 1024 * abs(guess - n))) >> 7
        slots = hashed(k + 4 * m, a >> 7), hashed(k + 4 * jump, a >> 7), hashed(k + 4 * (m >> 2), a >> 5)
        e = self.mixer.mixed(slots if self.follow else slots[:1], None, a + 64 >> 8, 1)
        self.recent[k] = 7 * a + size(e) >> 3
        return clamp(n - e if guess < n else n + e, 2**36)

    def integers(self, steps, ranges):
        rows, points = zip(steps.tolist(), ranges.tolist(), strict=True), []
        count, f = 0, self.follow / 16
        for length, (phase, elevation, side, height, start) in zip(self.sizes, self.lasers, strict=True):
            (level, rise), last, lift = cos_sin(elevation), 0, 0
            for step, reach in islice(rows, length):
                count = (count + step) % abs(self.counts)
                distance = clamp(start + reach * self.spacing, 2**36)
                flat, (c, s) = distance * level, cos_sin(phase + count / self.counts)
                X, Y, Z = flat * c - side * s, flat * s + side * c, height + distance * rise + flat * lift
                jump, last = size(reach - last) >> 8, reach
                if abs(c) > abs(s):
                    y = self.miss(0, Y, jump)
                    x = self.miss(1, X - ((y - Y) * s / c if f else 0), jump)
                else:
                    x = self.miss(0, X, jump)
                    y = self.miss(1, Y - ((x - X) * c / s if f else 0), jump)
                z = self.miss(2, Z, jump)
                if f and flat >= 1:
                    phase += f * clamp(((y - Y) * c - (x - X) * s) / flat, 1) / TURN
                    lift += f * clamp((z - Z) / flat, 1)
                points.append((x, y, z))
        return np.transpose(points)


class Motion:
    def __init__(self, reader):
        self.rotation, self.translation = np.reshape([reader.double() for _ in range(6)], (2, 3))
        self.patches = []
        for _ in range(3):
            count = reader.uint()
            self.patches.append((read_rows(reader, count), unfold(read_list(reader, count))))

    def values(self, integers, dtypes):
        p = (integers.T / 1000).astype(np.float32).astype(float)
        share = np.array([[azimuth(x, y)] for x, y, _ in p.tolist()])
        r = share * self.rotation
        u = r[:, :1] * r[:, :1] + r[:, 1:2] * r[:, 1:2] + r[:, 2:] * r[:, 2:]
        first, second, w = ratio(u), 0.5 * ratio(0.25 * u) * ratio(0.25 * u), np.cross(r, p)
        moved = p + first * w + second * np.cross(r, w) + share * self.translation
        for column, dtype, (rows, changes) in zip(moved.T, dtypes, self.patches, strict=True):
            ranks = to_ranks(column.astype(np.float32).astype(dtype))
            ranks[rows] += changes
            yield from_ranks(ranks, dtype)
