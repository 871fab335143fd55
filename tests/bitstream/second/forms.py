"""The sections "Lists" and "Forms" of docs/format-scan.md."""

import lzma

import numpy as np

from .coding import plain, start, to_values, wrap

LZMA2 = [{"id": lzma.FILTER_LZMA2, "dict_size": 4 << 20}]


def unfold(numbers):
    return np.where(numbers & 1, ~(numbers >> 1 & 2**63 - 1), numbers >> 1 & 2**63 - 1)


def read_list(reader, count):
    mode = reader.uint()
    width = mode >> 2
    if mode & 1:
        planes = lzma.decompress(reader.blob(), lzma.FORMAT_RAW, filters=LZMA2)
    else:
        planes = reader.take(count * width)
    padded = np.zeros((count, 8), np.uint8)
    padded[:, :width] = np.frombuffer(planes, np.uint8).reshape(width, count).T
    numbers = padded.view("<i8").ravel()
    return np.cumsum(unfold(numbers)) if mode & 2 else numbers


def read_rows(reader, count):
    return np.cumsum(read_list(reader, count))


def flip(bits):
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def to_ranks(values):
    return flip(values.view(f"<i{values.itemsize}")).astype(np.int64)


def from_ranks(ranks, dtype):
    bits = ranks.astype(f"<i{dtype.itemsize}")
    return (flip(bits) if dtype.kind == "f" else bits).view(dtype)


class Form:
    def __init__(self, reader, dtype):
        self.kind, self.dtype, self.single, self.strays = reader.uint(), dtype, 0, []
        if self.kind == 0:
            self.least, self.step = reader.sint(), wrap(reader.uint(), 64)
        elif self.kind == 1:
            count = reader.uint()
            self.ranks = np.cumsum(np.append(read_list(reader, 1), read_list(reader, count - 1)))
        elif self.kind == 2:
            self.scale, self.single = reader.scale(), reader.uint()
        else:
            self.exponent, self.least, self.single = reader.sint(), reader.sint(), reader.uint()
            self.low_bits = reader.blob()
        if self.kind >= 2 and (count := reader.uint()):
            self.strays, self.ranks = read_rows(reader, count), read_list(reader, count)

    def values(self, q):
        if self.kind < 2:
            return from_ranks(self.ranks[q] if self.kind else self.least + self.step * q, self.dtype)
        narrow = np.dtype("<f4") if self.single and self.dtype == "<f8" else self.dtype
        values = to_values(q, self.scale, narrow) if self.kind == 2 else self.refined(self.least + q, narrow)
        values = values.astype(self.dtype)
        if len(self.strays):
            values[self.strays] = from_ranks(self.ranks, self.dtype)
        return values

    def refined(self, w, dtype):
        low, high = (to_ranks((v * 2.0**self.exponent).astype(dtype)) for v in (w, w + 1.0))
        spans, coder = np.where((w == 0) | (w == -1), 1, (high - low).clip(1, 2**52)), start(self.low_bits)
        return from_ranks(low + [plain(coder, (span - 1).bit_length()) for span in spans.tolist()], dtype)
