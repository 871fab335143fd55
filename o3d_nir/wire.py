"""The few byte-level types that headers are made of."""

import struct
import zlib
from typing import cast

from o3d_nir.errors import StreamError


def uint(*values: int) -> bytes:
    """Each value in LEB128: seven bits a byte, lowest first."""
    out = bytearray()
    for value in map(int, values):
        while value > 127:
            out.append(value & 127 | 128)
            value >>= 7
        out.append(value)
    return bytes(out)


def sint(*values: int) -> bytes:
    """Each value zigzagged (0, -1, 1, -2, ...), as a `uint`."""
    return uint(*(2 * value if value >= 0 else -2 * value - 1 for value in map(int, values)))


def double(*values: float) -> bytes:
    return struct.pack(f"<{len(values)}d", *values)


def blob(data: bytes) -> bytes:
    return uint(len(data)) + data


def text(value: str) -> bytes:
    return blob(value.encode("utf-8", "surrogateescape"))


def inflate(data: bytes, most: int) -> bytes:
    """Raw DEFLATE, or nothing."""
    inflater = zlib.decompressobj(-15)
    try:
        inflated = inflater.decompress(data, most)
    except zlib.error:
        inflated = b""
    require(inflater.eof or not data, "the source file's metadata does not inflate")
    return inflated


def require(condition: object, what: str) -> None:
    """Refuse a stream that declares something impossible."""
    if not condition:
        raise StreamError(f"the stream is damaged: {what}")


def require_known(known: object, what: str) -> None:
    """Refuse a sound stream that uses something from a later release."""
    if not known:
        raise StreamError(f"the stream needs {what}, which this release lacks; upgrade o3d-nir")


def present[T](value: T | None, what: str) -> T:
    """`value`, which a sound stream never makes None."""
    require(value is not None, what)
    return cast(T, value)


class Reader:
    """Reads the types above from bytes, and refuses to pass their end or a value's bounds."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def take(self, count: int) -> bytes:
        require(count <= self.remaining, "it ends too early")
        self.position += count
        return self.data[self.position - count : self.position]

    def skip(self, expected: bytes) -> bool:
        """Whether these bytes come next. If so, they are taken."""
        found = self.data.startswith(expected, self.position)
        self.position += len(expected) * found
        return found

    def rest(self) -> bytes:
        return self.take(self.remaining)

    def finish(self) -> None:
        require(not self.remaining, "a part of it goes on past its end")

    def uint(self, most: int = 2**64 - 1, least: int = 0) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            value |= (byte & 127) << shift
            if byte < 128:
                break
        require(byte < 128 and least <= value <= most, "a number is out of range")
        return value

    def sint(self, magnitude: int = 2**63 - 1) -> int:
        value = self.uint(2 * magnitude)
        return -(value + 1 >> 1) if value & 1 else value >> 1

    def double(self) -> float:
        return float(struct.unpack("<d", self.take(8))[0])

    def blob(self) -> bytes:
        return self.take(self.uint())

    def text(self) -> str:
        return self.blob().decode("utf-8", "surrogateescape")
