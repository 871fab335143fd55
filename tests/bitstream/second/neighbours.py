"""The section "Neighbours" of docs/format-scan.md. Each function gives the neighbours and offsets."""

from collections import defaultdict
from itertools import accumulate, pairwise

import numpy as np

from .mixing import hashed, signed, size


def starting(rows, w=0):
    steps = (w, w - 1, w + 1, 2 * w) if w > 1 else (2, 3, 4, 5)
    return [[i - s if i >= s else max(i - 1, 0) for s in steps] for i in range(rows)], [[0] * 4] * rows


def on_rings(steps, sizes, counts):
    sums = list(accumulate(step % counts - counts * (step < 0) for step in steps))
    rings = [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
    bearing = [
        sums[i] - counts * ((sums[ring[0]] - sums[0] + counts // 2) // counts) for ring in rings for i in ring
    ]
    return among_rings(bearing, sizes)


def among_rings(bearing, sizes):
    near, offsets = starting(len(bearing))
    for before, ring in pairwise(range(*ends) for ends in pairwise(accumulate(sizes, initial=0))):
        a = before[0]
        for i in ring:
            while a != before[-1] and bearing[a] + bearing[a + 1] < 2 * bearing[i]:
                a += 1
            near[i] = [a, min(a + 1, before[-1]), max(a - 1, before[0]), near[a][0]]
            offsets[i] = [signed(size(d) >> 2, d) for d in (bearing[n] - bearing[i] for n in near[i])]
    return near, offsets


def matched(g):
    (near, offsets), latest = starting(len(g)), {}
    for i, value in enumerate(g):
        bucket = hashed(0, value) % 2 ** (len(g).bit_length() + 1)
        if (j := latest.get(bucket)) is not None and g[j] == value:
            near[i], offsets[i] = [j, *near[j][:3]], [512, *offsets[j][:3]]
        latest[bucket] = i
    return near, offsets


def searched(positions, level):
    """In plan if `positions` has two columns, and else in space."""
    rows, plan = len(positions[0]), len(positions) == 2
    points = np.zeros((rows, 3))
    points[:, : len(positions)] = np.floor(np.transpose(positions).astype(float) * 2.0 ** (4 - level))
    points = np.where(np.isnan(points), -(2**60), points.clip(-(2**60), 2**60)).astype(np.int64).tolist()
    (near, offsets), buckets = starting(rows), defaultdict(list)

    def bucket(a, b, c):
        return buckets[(hashed(hashed(a, b), c >> 2) * 4 + (c & 3)) % 2 ** (rows.bit_length() + 1)]

    for i, (x, y, z) in enumerate(points):
        found = [(4096, n) for n in near[i]]
        for k in range(4 if plan else 8):
            cell = (x - 8 >> 4) + (k & 1), (y - 8 >> 4) + (k >> 1 & 1), 0 if plan else (z - 8 >> 4) + (k >> 2)
            for met in bucket(*cell)[::-1][: 8 if plan else 4]:
                apart = [abs(a - b) for a, b in zip(points[i], points[met], strict=True)]
                if max(apart) < 64:
                    found.append((sum(d * d for d in apart), met))
        found = sorted(found, key=lambda pair: pair[0])[:4]
        near[i], offsets[i] = [n for _, n in found], [(size(distance) >> 1) - 768 for distance, _ in found]
        bucket(x >> 4, y >> 4, z >> 4).append(i)
    return near, offsets
