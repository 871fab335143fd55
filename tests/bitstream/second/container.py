"""The file, its chunks and row order, as docs/format.md gives them."""

import itertools
import zlib
from itertools import permutations

import numpy as np

from .coding import Reader, to_values
from .color import Color
from .geometry import Geometry
from .scan import AXES, Scan
from .sweep import Sweeps

CHANNELS = ["red", "green", "blue"]
NAMES = [None, *AXES, *CHANNELS, "alpha", "nx", "ny", "nz", "intensity", "label", "classification"]
TYPES = ["u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f2", "<f4", "<f8", "?"]
MODELS = {(0, "msg", 1): Geometry, (1, "msc", 1): Color, (2, "scan", 1): Scan, (2, "scan", 2): Sweeps}
MODELS |= {(0, "msg", 2): Geometry, (1, "msc", 2): Color}


def to_voxels(values, scale):
    step, divisor, offset = map(float, scale)
    nearest = np.floor((values.astype(float) * divisor - offset) / step + 0.5)
    return np.where(np.isnan(nearest), 2**44, nearest.clip(-(2**44), 2**44)).astype(np.int64)


class File:
    """A decoded stream: its `table`, and what it held, so that tests can tell what they cover."""

    def __init__(self, data):
        file = Reader(data)
        assert (file.take(4), file.uint()) == (b"\x89NIR", 1)
        head = Reader(file.blob())
        assert zlib.crc32(data[: len(data) - len(file.rest)]) == file.crc()
        self.read_header(head)
        sections = []
        for _ in range(head.uint()):
            (task, skippable), *model, shared = divmod(head.uint(), 2), head.text(), head.uint(), head.blob()
            sections.append((task, None if skippable else MODELS[task, *model](shared)))
        self.models, self.payloads, self.bounds, self.tiles = dict(sections), [], [], []
        self.weave = [n for _ in range(head.uint() if self.tiled else 0) for n in read_weave(head, file)]
        for _ in range(head.uint() if self.tiled else 1):
            if self.tiled:
                self.bounds.append([head.double() for _ in range(6)])
                self.grid, self.color_scale, self.order = (
                    [head.scale() for _ in AXES],
                    head.scale(),
                    head.uint(),
                )
                self.models = dict(sections[head.uint()] for _ in range(head.uint()))
            self.tiles.append(self.read_tile(head, file))
        assert not head.rest + file.rest
        self.table = {name: np.concatenate([tile[name] for tile in self.tiles]) for name in self.types}
        if self.directions:
            x, y, z = (self.table[name].astype(float) for name in self.directions)
            lengths = np.sqrt(x * x + y * y + z * z)
            rows = np.isfinite(lengths) & (lengths > 0)
            for name, column in zip(self.directions, (x, y, z), strict=True):
                self.table[name][rows] = column[rows] / lengths[rows]
        if self.weave:
            starts = np.cumsum([0, *(len(tile["x"]) for tile in self.tiles)]).tolist()
            following = [itertools.count(start) for start in starts]
            rows = [next(following[number]) for number in self.weave]
            self.table = {name: column[rows] for name, column in self.table.items()}

    def read_tile(self, head, body):
        self.chunks = [self.read_chunk(head, body) for _ in range(head.uint())]
        if not self.chunks:
            return {name: np.empty(0, dtype) for name, dtype in self.types.items()}
        joined = {name: np.concatenate([chunk[name] for chunk in self.chunks]) for name in self.chunks[0]}
        rows = np.argsort(self.keys(joined), kind="stable")
        return {name: joined[name][rows] for name in self.types}

    def read_header(self, head):
        self.types = {}
        for _ in range(head.uint()):
            name, kind = divmod(head.take(1)[0], 16)
            self.types[NAMES[name] or head.text()] = np.dtype(TYPES[kind])
        self.format, source = head.text(), head.blob()
        self.source = source and zlib.decompress(source, -15)
        self.order, self.losses, options = head.uint(), head.uint(), head.uint()
        self.scaling = [head.double() for _ in range(6)] if options & 1 else None
        self.grid = [head.scale() if options & 2 else (1, 1, 0) for _ in AXES]
        self.color_scale = head.scale() if options & 4 else (1, 1, 0)
        self.error_bound = head.double() if options & 8 else None
        self.tiled = bool(options & 16)
        self.directions = [list(self.types)[head.uint()] for _ in range(3 if options & 64 else 0)]

    def read_chunk(self, head, body):
        rows, has_box = divmod(head.uint(), 2)
        if has_box:
            low = np.array([head.sint() for _ in AXES])
            extent = np.array([head.uint() + 1 for _ in AXES])
        payloads = {task: body.take(size - 1) for task in self.models if (size := head.uint())}
        assert zlib.crc32(b"".join(payloads.values())) == head.crc()
        self.payloads.append(payloads)

        columns, voxels = {}, None
        places = {None: np.dtype("<i8")} if self.order == 1 else {}
        if 0 in payloads:
            voxels = self.models[0].decode(payloads[0], low, extent)
            for name, q, scale in zip(AXES, voxels.T, self.grid, strict=True):
                columns[name] = to_values(q, scale, self.types[name])
        if 2 in payloads:
            given = [*columns, *(CHANNELS if 1 in payloads else [])]
            types = {name: dtype for name, dtype in self.types.items() if name not in given}
            columns |= self.models[2].decode(payloads[2], types | places, rows, voxels)
        if 1 in payloads:
            spread = slice(None)
            if 0 not in payloads:
                voxels, spread = np.unique(self.voxels(columns), axis=0, return_inverse=True)
            rgb = self.models[1].decode(payloads[1], voxels - low, extent)[spread]
            for name, q in zip(CHANNELS, rgb.T, strict=True):
                columns[name] = to_values(q, self.color_scale, self.types[name])
        assert zlib.crc32(b"".join(columns[name].tobytes() for name in self.types | places)) == head.crc()
        return columns

    def voxels(self, columns):
        return np.transpose([to_voxels(columns[n], scale) for n, scale in zip(AXES, self.grid, strict=True)])

    def keys(self, columns):
        if self.order < 2:
            return columns[None] if self.order else np.zeros(len(columns["x"]))
        voxels = self.voxels(columns)[:, list(permutations(range(3)))[(self.order - 2) % 6]]
        if self.order < 8:
            return (voxels - voxels.min(axis=0)) % 2**21 @ [2**42, 2**21, 1]
        return sum((voxels >> bit & 1) @ [4, 2, 1] << 3 * bit for bit in range(21))


def read_weave(head, body):
    rows, packed = head.uint() // 2, body.take(head.uint() - 1)
    planes = np.frombuffer(zlib.decompress(packed, -15), np.uint8).reshape(-1, rows)
    numbers = (256 ** np.arange(len(planes)) @ planes).astype("<u4")
    assert (zlib.crc32(packed), zlib.crc32(numbers)) == (head.crc(), head.crc())
    return numbers.tolist()
