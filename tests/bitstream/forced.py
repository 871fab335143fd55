"""Streams that are coded in ways that the encoder would seldom choose. Any of them is valid."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest.mock import Mock, patch

import numpy as np

import o3d_nir
from o3d_nir import wire
from o3d_nir.bitstream.boxes import Box, Task
from o3d_nir.bitstream.container import Chunk, Header, Section, Stream, checksum
from o3d_nir.bitstream.grid import UNIT_GRID
from o3d_nir.cloud import AXES, CHANNELS, Cloud, Source
from o3d_nir.codecs.base import Coded, Job
from o3d_nir.codecs.coordinate import color, cubes, geometry
from o3d_nir.codecs.coordinate.layout import Architecture, Frame
from o3d_nir.codecs.coordinate.network import QuantisedNetwork
from o3d_nir.codecs.multiscale import network
from o3d_nir.codecs.multiscale.color_encoder import MultiscaleColorEncoder
from o3d_nir.codecs.multiscale.geometry_encoder import MultiscaleGeometryEncoder
from o3d_nir.codecs.scan import layouts, motion_search, packing, series
from o3d_nir.codecs.scan.model import MODEL, RECORDS, ScanModel
from o3d_nir.codecs.scan.motion import Motion
from o3d_nir.codecs.scan.plan import Layout
from o3d_nir.codecs.scan.prediction import LIMIT
from o3d_nir.encoder.codecs import Codecs
from o3d_nir.encoder.routes import Gridded, plain_stream
from o3d_nir.entropy.weights import Weights


@dataclass(frozen=True)
class Forced:
    """The series take the predictors and searches in turn, and random settings.

    Unless `weights` is 0, each has a network with random weights of that size.
    """

    seed: int = 0
    weights: float = 0
    layout: Layout = Layout()  # noqa: RUF009

    def encode(self, sheets, job):
        rng, experts = np.random.default_rng(self.seed), []
        payloads = [self._payload(sheet, rng, experts) for sheet in sheets]
        return Coded(MODEL, ScanModel(experts).to_bytes(), payloads, [])

    def _payload(self, sheet, rng, experts):
        given = Mock(return_value=self.layout)
        with patch.multiple(layouts, _arrange=given, Layout=given):
            plan, integers = layouts.plan(sheet, searches=True)
        plan, blobs = replace(plan, layout=replace(plan.layout, stride=self.layout.stride)), []

        def take(column, setting):
            values, method = integers[column], self._method(rng, setting, self.seed + len(blobs))
            if np.abs(values.astype(float)).max() > LIMIT:
                blobs.append(wire.blob(wire.uint(series.PACKED) + packing.pack(values)))
                return values
            head, mlp = wire.uint(series.COUNTED) + method.to_bytes(), None
            if self.weights:
                shapes = series.shapes(rng.integers(1, 70, len(experts) % 3))
                weights = Weights.quantise([rng.normal(0, self.weights, shape) for shape in shapes], 100)
                experts.append(series.Expert(0, method, weights))
                head, mlp = wire.uint(series.FITTED + len(experts) - 1), experts[-1].mlp
            blobs.append(wire.blob(head + setting.write(values, method, mlp)))
            return values

        list(plan.walk(sheet.fields, sheet.rows, sheet.voxels, take))
        return plan.to_bytes() + b"".join(blobs)

    def _method(self, rng, setting, turn):
        def below(n):
            return int(rng.integers(n))

        known = len(setting.earlier)
        guides = [series.Guide(below(known + 2), below(4), below(41) - 20 >> below(4)) for _ in range(3)]
        contexts, depth = (255, below(256))[below(2)], (0, 1, 2, 59)[below(4)]
        searches, unit = list(filter(setting.allows, series.SEARCHES)), below(41) >> below(5)
        return series.Method(
            turn % 10,
            searches[turn % len(searches)],
            contexts,
            depth,
            unit,
            tuple(guides[: 3 - below(7) // 5]),
        )


class WholeRows:
    def encode(self, sheets, job):
        return Coded(MODEL, b"", [RECORDS + packing.pack_records(sheet.columns, 0) for sheet in sheets], [])


def header_of(cloud):
    return Header(dict(cloud.dtypes), cloud.source, cloud.scaling)


def in_order(cloud, fields):
    """All columns through the `fields` model."""
    return plain_stream(cloud, header_of(cloud), fields, Job(effort="fast")).data


def on_voxels(cloud, fields):
    """Positions through the geometry model, and any colour through the colour model."""
    models, job = Codecs(MultiscaleGeometryEncoder(), MultiscaleColorEncoder(), fields), Job(effort="fast")
    layout = Gridded(cloud, header_of(cloud), UNIT_GRID, lossy_color=False).exact(
        models, job, keep_order=True
    )
    return layout.finish(models.color, job).data


def lossily(cloud, quality):
    """Lossy geometry and colour at any quality, even where exact coding would be smaller."""
    gridded = Gridded(cloud, header_of(cloud), UNIT_GRID, lossy_color=True)
    models, job = Codecs(MultiscaleGeometryEncoder(), MultiscaleColorEncoder()), Job(quality, "fast")
    return gridded.lossy(models, job).finish(models.color, job).data


def random_weights(rng, shapes, size, share=1):
    """Only a `share` of them are not zero."""
    return Weights.quantise(
        [rng.normal(0, size, shape) * (rng.random(shape) < share) for shape in shapes], 100
    )


def corrected(size, share=1, first_layer=False):
    """In this context, each prior has a random correction. A large one reaches clamps and sums that wrap."""
    shipped, rng = network.Network.shipped, np.random.default_rng(0)

    def with_correction(role):
        prior = shipped(role).prior
        shapes = [level.shape for level in prior.weights.levels[0 if first_layer else 2 :]]
        return network.Network(prior, random_weights(rng, shapes, size, share))

    return patch.object(network.Network, "shipped", with_correction)


def coordinate_networks(layers=(2, True, 6, 5, 1), size=0.5, share=1, cube_bits=2, threshold=-9000):
    """Random networks of the paper's kind, over a few cubes. `layers` starts an `Architecture`."""

    def network(outputs):
        shape = Architecture(*layers, outputs)
        weights = random_weights(np.random.default_rng(outputs), shape.shapes, size, share)
        return QuantisedNetwork(Frame((-8, 0, 0), 5), shape, weights)

    box, rng = Box((-7, 0, 2), (18, 9, 12)), np.random.default_rng(0)
    occupied = cubes.cubes_of(
        rng.integers(box.low, np.add(box.high, 1), (400 >> 2 * cube_bits, 3)), cube_bits
    )
    shape = geometry.CoordinateGeometry(geometry.OccupancyField(network(1), cube_bits), threshold)
    paint, payload = color.CoordinateColor(network(3)), cubes.encode(occupied, box, cube_bits)
    voxels = shape.decode(payload, box, 5000)
    columns = [*voxels.T.astype("f4"), *paint.decode(b"", box, voxels).T]
    sections = [
        Section(Task.GEOMETRY, geometry.MODEL, shape.to_bytes()),
        Section(Task.COLOR, color.MODEL, paint.to_bytes()),
    ]
    header = Header({name: c.dtype for name, c in zip(AXES + CHANNELS, columns, strict=True)}, Source())
    return Stream(header, sections, [Chunk(len(voxels), box, [payload, b""], checksum(columns))]).to_bytes()


def shuffled(cloud):
    return cloud.take(np.random.default_rng(0).permutation(len(cloud)))


def fast(cloud, **options):
    return o3d_nir.encode(cloud, effort="fast", **options)


def with_floats(cloud):
    rng, rows = np.random.default_rng(0), len(cloud)
    indexed = rng.choice([*rng.normal(0, 1, 9) ** 5, np.nan], rows)
    scaled, fixed = rng.integers(-300, 300, rows) / 10, rng.normal(0, 3, rows).astype("f4")
    scaled[7] = fixed[9] = np.inf
    return cloud.with_fields({"indexed": indexed, "scaled": scaled, "fixed": fixed, "flag": fixed > 0})


def moving(cloud, dtype="f4"):
    with in_motion(cloud, dtype) as moved:
        return in_order(moved, Forced())


def changed(cloud, change, names=AXES):
    return cloud.with_fields({name: change(cloud[name]) for name in names})


def with_section(stream, section, payload=None):
    chunks = [replace(chunk, payloads=[*chunk.payloads, payload]) for chunk in stream.chunks]
    return replace(stream, sections=[*stream.sections, section], chunks=chunks)


def wobbled(cloud):
    """A lidar's scan that is no longer raw, so that its beams must follow the points."""
    turns = np.exp(1j * np.random.default_rng(0).normal(0, 0.008, len(cloud)))
    across = (cloud["x"] + 1j * cloud["y"]) * turns
    return cloud.with_fields(
        {"x": across.real.round(3), "y": across.imag.round(3), "z": cloud["z"].astype("f8").round(3)}
    )


@contextmanager
def in_motion(cloud, dtype):
    """The scan as corrected for a motion. The encoder is told which, so a small scan will do."""
    twist, rows, misses = np.array([0.02, -0.01, 0.3, 9, 0.2, -0.1]), np.array([5, 90]), np.array([-3, 70])
    moved = Motion(twist, (rows, rows[:0], rows[1:]), (misses, misses[:0], misses[1:]))
    points = np.rint(cloud.positions * 1000).astype(np.int64)
    with patch.object(motion_search, "recover", return_value=(moved, points)):
        yield cloud.with_fields(dict(zip("xyz", moved.values(points, [np.dtype(dtype)] * 3), strict=True)))


def terrain(rows, seed=0):
    """A raster 13 wide, with fields that are smooth, nearly constant, and up to 55 bits in size."""
    rng, (v, u) = np.random.default_rng(seed), np.divmod(np.arange(rows), 13)
    x, y, z = np.rint(rng.normal([40 * u, 40 * v, 90 * np.sin(u / 3 + v / 5)], 9)).astype("i4")
    wild = rng.integers(0, 2**55, rows) >> rng.integers(0, 56, rows)
    return Cloud({"ring": (u % 3).astype("u1"), "x": x, "y": y, "z": z, "label": z // 70, "wild": wild})
