"""The decoder in second/ follows docs/format-scan.md, and imports none of our code.

If a change to the format fails a test here, change that page and that decoder with it.
"""

import lzma

import numpy as np
import pytest

import o3d_nir
from o3d_nir import wire
from o3d_nir.cloud import AXES, DTYPES, Cloud
from o3d_nir.codecs.scan import packing
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.codecs.scan.plan import Layout

from .forced import Forced, WholeRows, in_motion, in_order, on_voxels, terrain, wobbled
from .second.coding import Reader
from .second.container import File
from .second.forms import LZMA2, read_list

NETWORKS = pytest.mark.parametrize("weights", [0, 0.1, 40], ids=["counted", "small", "overflowing"])


def decoded_twice(cloud, fields, route=in_order):
    """What the second decoder found in the first chunk, once both have given the cloud back."""
    data = route(cloud, fields)
    file = File(data)
    assert Cloud(file.table) == cloud == o3d_nir.decode(data)
    return next(iter(file.models[2].payloads), None)


@pytest.mark.parametrize("mode", range(36))
def test_each_mode_of_a_list(mode):
    planes = np.random.default_rng(mode).bytes(5 * (mode >> 2))
    data = bytes([mode]) + (
        wire.blob(lzma.compress(planes, lzma.FORMAT_RAW, filters=LZMA2)) if mode & 1 else planes
    )
    assert packing.unpack(wire.Reader(data), 5).tolist() == read_list(Reader(data), 5).tolist()


@pytest.mark.parametrize(
    "fields", [ScanEncoder(), Forced(), WholeRows()], ids=["chosen", "forced", "whole rows"]
)
def test_columns_of_every_type(fields):
    rng = np.random.default_rng(0)
    noise = {f"noise {t}": rng.integers(0, 256, 60 * t.itemsize, "u1").view(t) for t in DTYPES[:-1]}
    others = {"flag": rng.random(60) < 0.1, "steps": np.arange(60, dtype="i2") * -321, "same": np.ones(60)}
    decoded_twice(terrain(60).with_fields(noise | others), fields)


@pytest.mark.parametrize(("dtype", "single"), [("f2", 0), ("f4", 0), ("f8", 0), ("f8", 1)])
def test_each_form_with_strays(dtype, single):
    rng = np.random.default_rng(0)
    columns = {
        "indexed": rng.choice([*rng.normal(0, 1, 9) ** 5, np.nan], 140),
        "scaled": np.append(rng.integers(-300, 300, 138) / 10, [-0.0, np.inf]),
        "fixed": np.append(rng.normal(0, 3, 137), [0, 1e-7, np.nan]),
    }
    floats = {name: v.astype("f4" if single else dtype).astype(dtype) for name, v in columns.items()}
    forms = decoded_twice(terrain(140).select(()).with_fields(floats), Forced()).forms
    assert [forms[name].kind for name in ("x", *columns)] == [0, 1, 2, 3]
    assert all(len(forms[name].strays) and forms[name].single == single for name in ("scaled", "fixed"))


@NETWORKS
def test_each_predictor_search_context_and_view(weights):
    payloads = [decoded_twice(terrain(60, seed), Forced(seed, weights)) for seed in range(5)]
    methods, networks = zip(*(pair for payload in payloads for pair in payload.methods), strict=True)
    assert all(networks) == bool(weights) and 255 in {method.contexts for method in methods}
    assert {method.predictor for method in methods} == set(range(10))
    assert {method.search for method in methods} == set(range(4))
    assert {method.views[0] for method in methods} == set(range(4))


@pytest.mark.parametrize(
    "layout",
    [Layout((4, 0)), Layout((0, 5), tracks=True), Layout((0,), interleave=3), Layout(stride=13)],
    ids=["early", "tracks", "interleave", "stride"],
)
def test_layouts(layout):
    payload = decoded_twice(terrain(130), Forced(1, 0.1, layout))
    found = len(payload.early), payload.tracks, payload.interleave, payload.stride
    assert found == (len(layout.early), layout.tracks, layout.interleave, layout.stride)


def test_a_match_on_a_guide_whose_values_recur():
    cloud = terrain(70).select(["label"])
    cloud = cloud.with_fields({f"f{k}": cloud["z"] % (5 + 20 * k) for k in range(9)})
    methods = [method for method, _ in decoded_twice(cloud, Forced(0, 0.1)).methods]
    assert any(method.search == 3 and 0 < method.distances[0] < 4 for method in methods)


def test_searches_among_positions_that_are_not_finite():
    cloud = terrain(130)
    x = cloud["x"] / 8
    x[[3, 4, 50, 51, 90]] = np.nan, np.nan, np.inf, -1e300, -0.0
    payload = decoded_twice(cloud.with_fields({"x": x, "more": cloud["ring"]}), Forced(2, 0.1))
    assert {method.search for method, _ in payload.methods} >= {1, 2}


@pytest.mark.parametrize("layout", [Layout(), Layout((0,), tracks=True)], ids=["in order", "tracks"])
def test_given_voxels_and_listed_places(ball, layout):
    cloud = ball(3).select(())
    cloud = cloud.take(np.random.default_rng(0).permutation(len(cloud)))
    others = {name: column for name, column in terrain(len(cloud)).fields.items() if name not in AXES}
    payload = decoded_twice(cloud.with_fields(others), Forced(0, 0.1, layout), on_voxels)
    assert list(payload.columns) == [*others, None] and payload.tracks == layout.tracks
    assert {method.search for method, _ in payload.methods} >= {0, 1}


@pytest.mark.parametrize(
    ("clockwise", "millimetres", "weights"), [(False, True, 0.1), (True, True, 0), (False, False, 0)]
)
def test_a_raw_sensor(lidar, clockwise, millimetres, weights):
    payload = decoded_twice(lidar(3, 150, clockwise, millimetres=millimetres), Forced(3, weights))
    assert (len(payload.sensor.sizes), payload.sensor.counts < 0, payload.sensor.follow) == (3, clockwise, 0)
    assert payload.forms["x"].kind == (2 if millimetres else 3)


@pytest.mark.parametrize("clockwise", [False, True])
def test_a_sensor_that_follows_its_points(lidar, clockwise):
    assert decoded_twice(wobbled(lidar(2, 150, clockwise)), Forced(clockwise)).sensor.follow


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_motion(lidar, dtype):
    with in_motion(lidar(2, 150), dtype) as cloud:
        payload = decoded_twice(cloud, Forced())
    assert [changes.tolist() for _, changes in payload.motion.patches] == [[-3, 70], [], [70]]
