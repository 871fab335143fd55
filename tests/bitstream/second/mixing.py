"""The functions at the top of docs/format-scan.md, and its section "Mixing", in Python's own integers."""

from collections import defaultdict
from functools import cache
from math import log, log2

from . import coding
from .coding import decision, plain, wrap

LOGITS = [round(512 * log((j + 0.5) / (4095.5 - j))) for j in range(4096)]


def clamp(v, n):
    return -n if v < -n else n if v > n else v


def signed(v, like):
    return -v if like < 0 else v


def lg(v):
    b = v.bit_length()
    return 256 * (b - 1) + round(256 * log2(1 + (v << 8 >> b - 1 & 255) / 256))


def size(v):
    return lg(abs(v) + 1)


def hashed(a, b):
    return (a * 0x2545F491 + b) * 0x9E3779B97F4A7C15 % 2**64 >> 40


@cache
def probability(logit):
    return int(coding.probability(logit))


def hint(a, b):
    return (lg(max(a, 0) + 2**18) - lg(max(b, 0) + 2**18)) * 355 >> 8


class NoDistribution:
    whole = 0

    def tail(self, s, n):
        return 0


class Mixer:
    def __init__(self, data, contexts, bits, network=False):
        self.coder, self.cells = coding.start(data), 2**bits
        self.tables = [defaultdict(lambda: [0, 0]) for _ in range(contexts)]
        self.trust = [65536] * 8
        self.weights = defaultdict(lambda: 0 if network else 327680 // (4 * contexts))

    def decide(self, slots, kind, node, h):
        cells = [table[(slot + node) % self.cells] for table, slot in zip(self.tables, slots, strict=True)]
        picks = [(kind, k, (seen >= 2) + (seen >= 6) + (seen >= 32)) for k, (_, seen) in enumerate(cells)]
        logits = {pick: LOGITS[(q >> 9) + 2048] for pick, (q, _) in zip(picks, cells, strict=True)}
        total = sum(self.weights[pick] * logit for pick, logit in logits.items())
        chance = probability(self.trust[kind] * h + total >> 16)
        bit = decision(self.coder, chance)
        if abs(error := 65536 * bit - chance) >= 8:
            self.trust[kind] = wrap(self.trust[kind] + (error * h + 2**17 >> 18), 32)
            for pick, logit in logits.items():
                self.weights[pick] = wrap(self.weights[pick] + (error * logit + 2**16 >> 17), 32)
            for cell in cells:
                q, seen = cell
                q += ((2**20 - 1 if bit else -(2**20)) - q) * (131072 // (2 * seen + 3)) >> 16
                cell[:] = q, min(seen + 1, 1023)
        return bit

    def mixed(self, slots, distribution, length, depth):
        modelled = depth + (4 if distribution else 0)
        distribution = distribution or NoDistribution()
        tail = distribution.tail
        up, down = tail(1, 1), tail(-1, 1)
        if not self.decide(slots, 0, 0, hint(up + down, distribution.whole - up - down)):
            return 0
        negative = self.decide(slots, 1, 1, hint(down, up))
        s = 1 - 2 * negative
        least, most, inner, outer = 1, 59, tail(s, 1), 0
        length, kind = min(max(length, 1), 58), 2
        while least < most:
            mass = tail(s, 2**length)
            if self.decide(
                slots, kind, 6 * length + 2 * kind + negative - 8, hint(mass - outer, inner - mass)
            ):
                least, inner, length, kind = length + 1, mass, length + 1, 3
            else:
                most, outer, length, kind = length, mass, length - 1, 4
        found = 2 ** (least - 1)
        for done in range(least - 1):
            if done >= modelled:
                return s * (found + plain(self.coder, least - 1 - done))
            middle = found + 2 ** (least - 2 - done)
            mass = tail(s, middle)
            h = hint(mass - outer, inner - mass)
            node = 360 + 2 * middle + negative if middle < 64 else hashed(negative, middle)
            if done < depth:
                above = self.decide(slots, 5 + min(done, 2), node, h)
            else:
                above = decision(self.coder, probability(h))
            found, inner, outer = (middle, mass, outer) if above else (found, inner, mass)
        return s * found
