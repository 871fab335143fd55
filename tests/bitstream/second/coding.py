"""The types, the range coder and weights of docs/format.md, and the networks of format-multiscale.md."""

import hashlib
import struct
from functools import cache
from importlib.resources import files
from itertools import pairwise

import numpy as np
from numba import njit

PRIORS = files("o3d_nir") / "priors"
ROLES = {"occupancy": (1344, 1), "upsampling": (512, 1728)} | dict.fromkeys(
    ("color", "exact_color", "color_filter"), (384, 128)
)
T = np.rint(2**30 / (1 + np.exp(20 - np.arange(2562) / 64))).astype(np.int64)


def clamp(v, n):
    return np.minimum(np.maximum(v, -n), n)


def wrap(v, bits):
    return (v + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def sigmoid(x):
    u = clamp(x, 20 * 2**16) + 20 * 2**16
    return T[u >> 10] + ((T[(u >> 10) + 1] - T[u >> 10]) * (u & 1023) >> 10)


def probability(logit):
    return sigmoid(logit * 128) >> 14


def to_values(q, scale, dtype):
    step, divisor, offset = map(float, scale)
    values = (q * step + offset) / divisor
    if dtype.kind == "f":
        return values.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    if dtype.kind == "b":
        return np.rint(values) > 0
    return np.rint(values).clip(np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**62)).astype(dtype)


class Reader:
    def __init__(self, data):
        self.rest = data

    def take(self, size):
        taken, self.rest = self.rest[:size], self.rest[size:]
        assert len(taken) == size
        return taken

    def uint(self):
        byte = self.take(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.uint()

    def sint(self):
        v = self.uint()
        return -(v + 1) // 2 if v % 2 else v // 2

    def double(self):
        return struct.unpack("<d", self.take(8))[0]

    def blob(self):
        return self.take(self.uint())

    def text(self):
        return self.blob().decode(errors="surrogateescape")

    def crc(self):
        return int.from_bytes(self.take(4), "little")

    def scale(self):
        return self.uint(), self.uint(), self.sint()


def start(data):
    """A range decoder is one array: the code, the range, the next byte's index, and the bytes."""
    return np.array([int.from_bytes(data[:6].ljust(6, b"\0"), "big"), 2**48, 9, *data])


# The priors take ten million decisions, half a minute if interpreted. Nothing else is compiled.
@njit
def decision(coder, p):
    split = (coder[1] >> 16) * min(max(p, 1), 65535)
    bit = 1 if coder[0] < split else 0
    coder[0], coder[1] = (coder[0], split) if bit else (coder[0] - split, coder[1] - split)
    while coder[1] < 2**40:
        assert coder[2] < len(coder) + 6
        coder[0] = coder[0] * 256 + (coder[coder[2]] if coder[2] < len(coder) else 0)
        coder[1], coder[2] = coder[1] * 256, coder[2] + 1
    return bit


@njit
def plain(coder, n):
    value = 0
    for _ in range(n):
        value = 2 * value + decision(coder, 32768)
    return value


@njit
def flag(coder, context):
    fast, slow, seen = context
    bit = decision(coder, (fast + slow) >> 15)
    context[0] += (bit * 2**30 - fast) // min(seen + 2, 64)
    context[1] += (bit * 2**30 - slow) // min(seen + 2, 2048)
    context[2] += 1
    return bit


@njit
def read_levels(coder, contexts, levels):
    """`contexts` has a row for each step of the binarisation, but two for step 3: one a sign."""
    sign = 0
    for i in range(len(levels) if plain(coder, 1) else 0):
        if not flag(coder, contexts[0, sign]):
            sign = 0
            continue
        negative, size, k = flag(coder, contexts[1, sign]), 1, 0
        while size <= 10 and flag(coder, contexts[2 + negative, size]):
            size += 1
        if size == 11:
            while k < 31 and flag(coder, contexts[4, k]):
                size, k = size + (1 << k), k + 1
            size += plain(coder, k)
        sign = -1 if negative else 1
        levels[i] = sign * size


def read_weights(reader, shapes):
    divisor, coder = reader.uint(), start(reader.blob())
    tensors = [np.zeros(shape, np.int64) for shape in shapes]
    for tensor in tensors:
        read_levels(coder, np.tile([2**29, 2**29, 0], (5, 31, 1)), tensor.ravel())
    return [(tensor * 512 + divisor // 2) // divisor for tensor in tensors]


@cache
def read_prior(role, name):
    data = (PRIORS / f"{role}-{name.hex()}.prior").read_bytes()
    assert hashlib.sha256(data).digest().startswith(name)
    reader, (inputs, outputs) = Reader(data), ROLES[role]
    widths = [inputs, *[reader.uint() for _ in range(reader.uint())], outputs]
    return read_weights(reader, [shape for i, o in pairwise(widths) for shape in ((o, i), (o,))])


class Network:
    def __init__(self, tensors):
        tensors = [tensor.clip(-(2**15), 2**15 - 1) for tensor in tensors]
        self.layers = list(zip(tensors[::2], tensors[1::2], strict=True))

    def hidden(self, inputs):
        """The last hidden layer. Inputs that are bits come as booleans."""
        a = inputs
        for w, bias in self.layers[:-1]:
            a = wrap(w[:, a].sum(axis=1) + bias, 16) if a.dtype == bool else dense(w, bias, a)
            a = np.maximum(a, 0)
        return a

    def __call__(self, inputs):
        (w, bias), a = self.layers[-1], self.hidden(inputs)
        if inputs.dtype != bool:
            return dense(w, bias, a)
        return (sum(wrap(w[:, i : i + 64] @ a[i : i + 64], 32) for i in range(0, len(a), 64)) >> 9) + bias


def dense(w, bias, a):
    return (wrap(w @ a + 512 * bias + 256, 32) >> 9).clip(-(2**15), 2**15 - 1)


def read_names(reader):
    return [reader.take(3) for _ in range(reader.uint())]


def read_network(reader, role, name):
    """The prior alone, and the prior with its correction."""
    tensors = prior = read_prior(role, name)
    if reader.rest[0] == 0:
        reader.take(1)
    else:
        kept = 0 if bytes(reader.rest[:3]) == b"\x81\x80\x40" and reader.take(3) else 2
        correction = read_weights(reader, [tensor.shape for tensor in prior[kept:]])
        tensors = [*prior[:kept], *map(np.add, prior[kept:], correction, strict=True)]
    return Network(prior), Network(tensors)
