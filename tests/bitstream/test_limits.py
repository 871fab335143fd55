"""Small streams, with right checksums, that declare more than a decoder should do."""

from dataclasses import replace
from unittest.mock import Mock, patch

import numpy as np
import pytest

import o3d_nir
from o3d_nir import Cloud, InputError, StreamError, wire
from o3d_nir.bitstream.boxes import Box, ModelId, Task
from o3d_nir.bitstream.container import Section, Stream
from o3d_nir.cloud import Scaling
from o3d_nir.codecs import plugins
from o3d_nir.codecs.base import Job, Part
from o3d_nir.codecs.coordinate import cubes
from o3d_nir.codecs.scan import packing
from o3d_nir.codecs.scan.beams import Rays, Sensor
from o3d_nir.codecs.scan.forms import Indexed, Strays
from o3d_nir.codecs.scan.model import MODEL, RECORDS, ScanModel
from o3d_nir.codecs.scan.series import Method
from o3d_nir.entropy import arithmetic

from .forced import Forced, WholeRows, in_order, on_voxels, terrain, with_section

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def stream(ball):
    """Its one chunk has geometry, colour and listed places."""
    cloud = ball(3)
    return Stream.from_bytes(
        on_voxels(cloud.take(np.random.default_rng(0).permutation(len(cloud))), WholeRows())
    )


def test_a_second_model_for_a_task_is_refused_before_any_is_built(stream):
    with pytest.raises(StreamError, match="two models"):
        o3d_nir.decode(with_section(stream, Section(Task.FIELDS, MODEL, b"no model")).to_bytes())


def test_a_skippable_section_starts_no_search_for_plugins(stream):
    data = with_section(stream, Section(9, ModelId("Later", 1), skippable=True)).to_bytes()
    with patch.object(plugins, "installed", Mock(side_effect=AssertionError)):
        assert o3d_nir.decode(data) == o3d_nir.decode(stream.to_bytes())


def test_a_field_is_refused_where_its_bytes_run_out():
    short = Stream.from_bytes(in_order(terrain(60).select(()), Forced(0, 0.1)))
    with pytest.raises(StreamError, match="a field ends too early"):
        o3d_nir.decode(replace(short, chunks=[replace(short.chunks[0], rows=2**18)]).to_bytes())


@pytest.mark.parametrize(("section", "message"), [(0, "octree ends too"), (1, "colours end too")])
def test_voxels_and_colours_are_refused_where_their_bytes_run_out(stream, section, message):
    (chunk,) = stream.chunks
    payloads = [payload[:5] if i == section else payload for i, payload in enumerate(chunk.payloads)]
    with pytest.raises(StreamError, match=message):
        o3d_nir.decode(replace(stream, chunks=[replace(chunk, payloads=payloads)]).to_bytes())


def test_the_digest_covers_listed_places(stream):
    (chunk,) = stream.chunks
    places = RECORDS + packing.pack_records([np.arange(chunk.rows)], 0)
    with pytest.raises(StreamError, match="other values"):
        o3d_nir.decode(
            replace(stream, chunks=[replace(chunk, payloads=[*chunk.payloads[:2], places])]).to_bytes()
        )


@pytest.mark.parametrize("part", [{}, {"level": 1, "fields": ["red"]}], ids=["whole", "level"])
def test_colour_needs_all_its_fields(stream, part):
    dtypes = {name: dtype for name, dtype in stream.header.dtypes.items() if name != "blue"}
    with pytest.raises(StreamError, match="no fields for them"):
        o3d_nir.decode(replace(stream, header=replace(stream.header, dtypes=dtypes)).to_bytes(), **part)


def test_a_scaling_that_overflows_gives_infinity():
    cloud = Cloud(dict.fromkeys("xyz", np.array([9])), Scaling((1e308, 1, 1), (0, 0, 0)))
    assert cloud.positions.tolist() == [[np.inf, 9, 9]]


def test_the_experts_weights_are_limited_in_all():
    zeros = wire.uint(0, 4, 256, 256, 256, 256) + Method().to_bytes() + wire.uint(1) + wire.blob(b"\xff" * 6)
    assert len(ScanModel.from_bytes(zeros * 4).experts) == 4
    with pytest.raises(StreamError, match="too large"):
        ScanModel.from_bytes(zeros * 5)


@pytest.mark.parametrize("gaps", [[0, 0], [3, -1], [-1, 2], [4, 6], [2**63 - 1, 2**63 - 1, 5]])
def test_strays_need_rows_of_their_own(gaps):
    data = wire.uint(len(gaps)) + packing.pack(np.array(gaps)) + b"\0"
    with pytest.raises(StreamError, match="no row"):
        Strays.read(wire.Reader(data), 10)


def test_a_list_of_values_cannot_repeat_one():
    with pytest.raises(StreamError, match="does not rise"):
        Indexed.read(wire.Reader(wire.uint(1000, 0, 0)), 1000)


def test_a_range_that_would_overflow_is_refused():
    sensor = Sensor(np.array([0, 1]), np.zeros((1, 5), np.int64), 0, 100, 1.0, 0)
    with pytest.raises(StreamError, match="too long"):
        sensor.walk(
            arithmetic.reader(b""), Rays(np.array([0]), np.array([-(2**63)]), np.zeros((1, 3), np.int64))
        )


def test_neither_side_takes_cubes_that_would_be_scored_for_days():
    from o3d_nir.codecs.coordinate.geometry_encoder import NIRGeometryEncoder

    occupied = np.indices((21, 21, 21)).reshape(3, -1).T
    part = Part(Box.around(occupied << 6), occupied << 6)
    with pytest.raises(StreamError, match="too many voxels"):
        cubes.decode(cubes.encode(occupied, part.box, 6), part.box, 6, len(occupied))
    with pytest.raises(InputError, match="largest_cube"):
        NIRGeometryEncoder().encode([part], Job(quality=5))
