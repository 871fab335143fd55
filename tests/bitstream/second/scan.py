"""The sections "Payload" and "Series" of docs/format-scan.md."""

import lzma
from itertools import pairwise

import numpy as np

from .coding import Network, Reader, read_weights
from .forms import LZMA2, Form, read_list
from .neighbours import matched, on_rings, searched, starting
from .prediction import Method, read_predicted
from .sensor import Motion, Sensor

AXES = ["x", "y", "z"]


class Scan:
    """`payloads` keeps what was decoded, so that tests can tell what they cover."""

    def __init__(self, shared):
        reader, self.experts, self.payloads = Reader(shared), [], []
        while reader.rest:
            reader.uint()
            widths = [64, *[reader.uint() for _ in range(reader.uint())], 44]
            shapes = [shape for i, o in pairwise(widths) for shape in ((o, i), (o,))]
            self.experts.append((Method(reader), Network(read_weights(reader, shapes))))

    def decode(self, data, types, rows, voxels):
        if data[0] == 64:
            record = np.dtype([("", dtype) for dtype in types.values()])
            table = np.frombuffer(lzma.decompress(data[1:], lzma.FORMAT_RAW, filters=LZMA2), record)
            return {name: table[f"f{k}"] for k, name in enumerate(types)}
        self.payloads.append(Payload(Reader(data), self.experts, types, rows))
        return self.payloads[-1].decode(voxels)


class Payload:
    def __init__(self, reader, experts, types, rows):
        self.reader, self.experts, self.types, self.rows = reader, experts, types, rows
        options = reader.uint()
        self.early = [list(types)[reader.uint()] for _ in range(reader.uint() if options & 1 else 0)]
        self.tracks = bool(options & 2)
        self.interleave, self.stride = (reader.uint(), reader.uint()) if options & 4 else (0, 0)
        self.levels = (reader.sint(), reader.sint()) if options & 8 else (0, 0)
        self.motion = Motion(reader) if options & 16 else None
        self.sensor = Sensor(reader) if options & 32 else None
        self.forms = {n: Form(reader, dtype) for n, dtype in types.items() if not (self.motion and n in AXES)}
        self.series, self.methods, self.columns, self.positions = [], [], {}, []
        self.near, self.rings = starting(rows, self.stride), [0] * rows

    def decode(self, voxels, last=True):
        order = np.argsort(np.arange(self.rows) % max(self.interleave, 1), kind="stable")
        for name in self.early:
            q = self.read_series()
            if self.tracks and name == self.early[0]:
                order = np.argsort(q, kind="stable")
                q.sort()
            self.columns[name] = self.forms[name].values(q)
        if voxels is not None:
            self.positions = list(voxels[order].T)
            self.series += self.positions
        elif self.sensor:
            self.read_scanned()
        for name in sorted(self.types, key=lambda name: AXES.index(name) if name in AXES else 3):
            if name not in self.columns:
                self.columns[name] = self.forms[name].values(self.read_series())
                self.positions += [self.columns[name]] if name in AXES else []
        assert not (last and self.reader.rest)
        return {name: column[np.argsort(order)] for name, column in self.columns.items()}

    def read_scanned(self):
        steps, sizes = self.read_series(), self.sensor.sizes
        self.near = on_rings(steps.tolist(), sizes, abs(self.sensor.counts))
        self.rings = np.repeat(np.arange(len(sizes)), sizes).tolist()
        integers = self.sensor.integers(steps, self.read_series())
        if self.motion:
            self.positions = list(self.motion.values(integers, [self.types[axis] for axis in AXES]))
        else:
            self.positions = [self.forms[axis].values(q) for axis, q in zip(AXES, integers, strict=True)]
        self.columns.update(zip(AXES, self.positions, strict=True))

    def read_series(self):
        reader, zeros = Reader(self.reader.blob()), np.zeros(self.rows, np.int64)
        if not reader.rest:
            series = zeros
        elif (kind := reader.uint()) == 0:
            series = read_list(reader, self.rows)
        else:
            method, network = (Method(reader), None) if kind == 1 else self.experts[kind - 2]
            guides = [self.series[-d] if 0 < d <= len(self.series) else zeros for d in method.distances]
            near = self.near
            if method.search == 3:
                near = matched(guides[0].clip(-(2**55), 2**55).tolist())
            elif method.search:
                assert len(self.positions) > method.search
                near = searched(self.positions[: method.search + 1], self.levels[method.search - 1])
            series = read_predicted(reader.rest, method, network, guides, near, self.rings)
            self.methods.append((method, network))
        self.series.append(series)
        return series
