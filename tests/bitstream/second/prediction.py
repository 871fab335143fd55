"""The sections "Prediction" and "The network" of docs/format-scan.md."""

from statistics import median

import numpy as np

from .coding import sigmoid
from .mixing import Mixer, clamp, hashed, signed, size

HALF = np.rint(2 ** (16 - np.arange(32) / 32)).astype(np.int64)


class Series(list):
    def __call__(self, i):
        return self[max(i, 0)]


class Method:
    def __init__(self, reader):
        self.predictor, self.search = divmod(reader.uint(), 4)
        self.contexts, self.depth, self.unit = reader.uint(), reader.uint(), reader.uint()
        guides = [(*divmod(reader.uint(), 4), reader.sint()) for _ in range(reader.uint())]
        self.distances, self.views, self.shifts = zip(*guides, *[(0, 0, 0)] * (3 - len(guides)), strict=True)


def bucket(d, s):
    return signed(size(d) + 2 ** (s - 1) >> s, d)


def squeezed(d, u):
    return signed(size(abs(d) >> u) >> 1, d)


def shifted(d, shift):
    return clamp(d, 2**38) << shift if shift > 0 else d >> -shift


def sloped(v, g, i):
    s = next((s for s in range(2, 7) if g(i - s) != g(i - 1)), 7)
    run, rise, ahead = (clamp(d, 2**26) for d in (g(i - 1) - g(i - s), v(i - 1) - v(i - s), g(i) - g(i - 1)))
    return v(i - 1) + ((2 * rise * ahead + run) // (2 * run) if run else 0)


class Logistics:
    def __init__(self, o, anchors, terms, level):
        terms = [clamp(t, 8 << min(level >> 8, 32)) for t in terms]
        blends = np.array([o[12:28] @ terms, *[o[28:44] @ terms] * 5])
        anchors = np.array([clamp(anchor, 2**38) for anchor in anchors])
        self.centres = (512 * anchors + (blends >> 2)).clip(-(2**47), 2**47)
        self.widths = (2 * (level + o[:6])).clip(-2560, 18432) + 8 >> 4
        rarities = np.minimum(8 + 2 * (o[6:12].max() - o[6:12]) >> 4, 512)
        self.shares = HALF[rarities & 31] >> (rarities >> 5)
        self.whole = int(self.shares.sum()) << 30

    def tail(self, s, n):
        x = s * self.centres + 256 - 512 * min(n, 2**38) << 12 >> (self.widths >> 5) + 5
        return int(
            self.shares @ sigmoid(np.minimum(np.maximum(x, -(2**22)), 2**22) * HALF[self.widths & 31] >> 16)
        )


class Row:
    """What row i > 0 is predicted from."""

    def __init__(self, i, method, v, r, guides, near, recent):
        self.i, self.method, self.r, self.guides, self.near = i, method, r, guides, near[i]
        self.last = v1, v2, v3, v4 = [v(i - k) for k in (1, 2, 3, 4)]
        self.around = a, b, c, _ = [v(n) for n in near[i]]
        self.a_before, self.sloped = v(near[i - 1][0]), sloped(v, guides[0], i)
        self.views = [
            (g(i), g(i) - g(i - 1), g(i) - 2 * g(i - 1) + g(i - 2), g(i) - g(near[i][0])) for g in guides
        ]
        self.shown = [views[view] for views, view in zip(self.views, method.views, strict=True)]
        predictors = [
            0,
            v1,
            2 * v1 - v2,
            v1 + median([v1 - v2, v2 - v3, v3 - v4]),
            a,
            v1 + a + b + median([v1, a, c]) + 2 >> 2,
            median([v1, a, v1 + a - self.a_before]),
            v1 + self.views[0][1],
            a + self.views[0][3],
            self.sloped,
        ]
        self.p = clamp(predictors[method.predictor], 2**55)
        self.level = 3 * recent + size(r(near[i][0])) >> 2

    def tag(self, k, s):
        return self.shown[k] if abs(self.shown[k]) < 4 else 4 * bucket(self.shown[k], s)

    def slots(self, run, ring):
        (v1, v2, v3, _), (a, b, _, _), p, r1, tag = self.last, self.around, self.p, self.r[-1], self.tag
        contexts = [
            (self.level >> 7, bucket(r1, 8)),
            (bucket(a - p, 7), bucket(b - p, 8)),
            (tag(0, 7), self.level >> 8),
            (v1, v1 - p if self.method.predictor else ring),
            (hashed(tag(0, 8), tag(1, 8)), tag(2, 8)),
            (run, r1),
            (hashed(bucket(v1 - p, 7), bucket(v2 - p, 7)), bucket(v3 - p, 8)),
            (hashed(p, a - p), hashed(v1 - p, tag(0, 7))),
        ]
        return [hashed(*pair) for bit, pair in enumerate(contexts) if self.method.contexts >> bit & 1]

    def distribution(self, network, offsets, before, ring):
        (v1, v2, v3, _), (a, b, _, _), p, i = self.last, self.around, self.p, self.i
        unit, shifts = self.method.unit, self.method.shifts
        terms = [v1 - p, v1 - v2, v2 - v3, *(value - p for value in self.around)]
        terms += [
            a - self.a_before,
            b - a,
            before - p,
            self.sloped - p,
            *map(shifted, self.shown, shifts, strict=True),
        ]
        terms += [shifted(self.views[0][view], shifts[0]) for view in (1, 3)]
        inputs = [squeezed(t, unit) for t in terms]
        inputs += [*map(abs, inputs), *offsets]
        for g, views, shift in zip(self.guides, self.views, shifts, strict=True):
            steps = views[1], g(min(i + 1, len(g) - 1)) - g(i), views[3], views[2], g(i) - g(self.near[1])
            inputs += [size(g(i)) >> 2, *(squeezed(d, max(unit - shift, 0)) for d in steps)]
        inputs += [self.level - 256 * unit >> 1, size(p) >> 2, size(v1) >> 2, 16 * min(ring, 256)]
        inputs += [squeezed(self.r(i - k), unit) for k in (3, 4, 5)]
        inputs += [abs(squeezed(self.r(n), unit)) for n in self.near[:3]]
        anchors = 0, 0, v1 - (v2 if self.method.predictor == 1 else p), a - p, before - p, self.sloped - p
        return Logistics(network(np.array(inputs)), anchors, terms, self.level)


def read_predicted(data, method, network, guides, neighbours, rings):
    (near, offsets), count = neighbours, method.contexts.bit_count()
    guides = [Series(clamp(g, 2**55) for g in guide.tolist()) for guide in guides]
    mixer = Mixer(data, count, min(max(len(near).bit_length() + 1, 10), 18), network is not None)
    v, r, recent, run, before = Series(), Series(), 0, 0, 0
    for i, ring in enumerate(rings):
        if i == 0:
            p, e = 0, mixer.mixed([0] * count, None, 1, 0)
        else:
            row = Row(i, method, v, r, guides, near, recent)
            distribution = network and row.distribution(network, offsets[i], before, ring)
            p, e = row.p, mixer.mixed(row.slots(run, ring), distribution, row.level + 64 >> 8, method.depth)
        v.append(clamp(p + e, 2**55))
        r.append(v(i) - p)
        if size(v(i) - v(i - 1)) > recent + 512:
            before = v(i - 1)
        recent = 5 * recent + 3 * size(r(i)) >> 3
        run = min(run + 1, 63) if r(i) == r(i - 1) else 0
    return np.array(v, np.int64)
