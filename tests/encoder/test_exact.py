import lzma
import os
import subprocess
import sys
from itertools import permutations

import numpy as np
import pytest

import o3d_nir
from o3d_nir import Cloud
from o3d_nir.cloud import DTYPES, Scaling, Source
from o3d_nir.codecs.base import UNIT_PITCH
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.partition import plan_chunks


def round_trip(cloud, **options):
    data = o3d_nir.encode(cloud, **{"effort": "fast", **options})
    assert o3d_nir.decode(data) == cloud
    return o3d_nir.info(data)


@pytest.mark.parametrize("rows", [0, 1, 10])
@pytest.mark.parametrize(
    "options", [{}, {"quality": 1}, {"color_quality": 9}, {"max_error": 0.1}, {"bpp": 900}]
)
def test_tiny_clouds_are_exact_and_fit_nothing(ball, rows, options):
    stages = set()
    cloud = ball().take(slice(rows))
    encoded = encode_cloud(cloud, Options(**options), lambda stage, *_: stages.add(stage))
    assert encoded.decoded == cloud
    assert not any("fitting" in stage for stage in stages)


@pytest.mark.parametrize("seed", range(30))
def test_any_table_comes_back_bit_for_bit(ball, seed):
    rng = np.random.default_rng(seed)
    cloud = ball(8, rng.choice(["f4", "f8", "i2", "u1", "i8", "f2"]))
    fields = {name: column.copy() for name, column in cloud.fields.items()}
    for axis in "xyz" if fields["x"].dtype.kind == "f" else "":
        fields[axis] = ((fields[axis].astype("f8") - 4) / [1, 1000, 3][seed % 3]).astype(fields[axis].dtype)
        fields[axis][rng.integers(0, len(cloud), 4)] = [np.nan, -0.0, np.inf, 6e4]
    for channel in ("red", "green", "blue"):
        wide = fields[channel].astype("u2")
        fields[channel] = [fields[channel], wide * 257, wide * 200, (wide / 255).astype("f4")][seed % 4]
    dtype = DTYPES[seed % (len(DTYPES) - 1)]
    fields["odd name é"] = rng.integers(0, 256, len(cloud) * dtype.itemsize, np.uint8).view(dtype)
    rows = rng.integers(0, len(cloud), len(cloud))
    names = rng.permutation(list(fields)).tolist()
    round_trip(Cloud({name: fields[name] for name in names}).take(np.sort(rows) if seed % 5 else rows))


def test_the_source_and_the_scaling_survive(ball):
    cloud = Cloud(
        ball(dtype="i4").fields, Scaling((0.01, 0.01, 0.001), (5e5, 4e6, 0)), Source("x", b"\0a" * 99)
    )
    for options in ({}, {"quality": 3}):
        decoded = o3d_nir.decode(o3d_nir.encode(cloud, effort="fast", **options))
        assert (decoded.source, decoded.scaling) == (cloud.source, cloud.scaling)


@pytest.mark.parametrize("axes", list(permutations("xyz")))
def test_sorted_orders_cost_nothing(ball, axes):
    cloud = ball()
    unordered = len(o3d_nir.encode(cloud, effort="fast", any_order=True))
    columns = [cloud[axis].astype(int) for axis in axes]
    morton = sum(
        (column >> bit & 1) << 3 * bit + 2 - i for i, column in enumerate(columns) for bit in range(6)
    )
    for rows in (np.lexsort(columns[::-1]), np.argsort(morton)):
        assert round_trip(cloud.take(rows)).size == unordered


def test_a_shuffled_order_is_kept_and_its_price_is_named(ball):
    cloud = ball(30)
    cloud = cloud.take(np.random.default_rng(0).permutation(len(cloud)))
    encoded = encode_cloud(cloud, Options(effort="fast"))
    assert encoded.decoded == cloud
    assert "--any-order" in encoded.notes[0]
    assert len(o3d_nir.encode(cloud, effort="fast", any_order=True)) < 0.7 * len(encoded.data)


@pytest.mark.parametrize(("step", "offset"), [(0.001, 4_320_978), (0.25, -3), (1, 0.5)])
def test_a_grid_in_floats_is_found(ball, step, offset):
    cloud = ball(dtype="f8").select(())
    moved = cloud.with_fields({axis: np.round(cloud[axis] * step + offset, 3) for axis in "xyz"})
    info = round_trip(moved)
    assert info.grid == step
    assert info.sections["geometry"] == round_trip(cloud).sections["geometry"]


def test_clusters_further_apart_than_a_box_get_chunks_of_their_own(ball):
    cloud = ball(dtype="i4")
    shift = np.where(np.arange(len(cloud)) < len(cloud) // 2, -(2**31), 2**31 - 99).astype("i4")
    assert round_trip(cloud.with_fields({"x": cloud["x"] + shift})).chunks == 2


def test_a_wall_with_an_outlier_in_front_is_still_cut_evenly():
    wall = np.indices((1, 400, 400)).reshape(3, -1).T
    chunks, _ = plan_chunks(np.vstack([wall, [[900, 0, 0]]]), UNIT_PITCH)
    assert list(map(len, chunks)) == pytest.approx([80_000] * 2, abs=400)


def test_a_fit_pays_and_gives_the_same_bytes_on_one_thread(ball, tmp_path):
    cloud = ball(45)
    cloud = cloud.with_fields({"green": cloud["red"] // 3, "blue": 255 - cloud["red"]})
    o3d_nir.write(tmp_path / "in.npy", cloud)
    data = o3d_nir.encode(tmp_path / "in.npy")
    assert o3d_nir.decode(data) == cloud
    assert len(data) < 0.95 * len(o3d_nir.encode(cloud, effort="fast"))

    script = """
import sys, o3d_nir
o3d_nir.encode("in.npy", effort="fast", quality=5)
assert "torch" not in sys.modules
sys.stdout.buffer.write(o3d_nir.encode("in.npy"))
"""
    env = os.environ | {"NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, cwd=tmp_path) == data


def test_a_real_frame_is_smaller_than_g_pcc_makes_it(shared, tmp_path):
    path = tmp_path / "frame.ply"
    path.write_bytes(lzma.decompress((shared / "data/voxelized/longdress_1300.ply.xz").read_bytes()))
    info = round_trip(o3d_nir.read(path))
    assert info.sections["geometry"] < 0.8 * 79_389
    assert info.size < 0.95 * 1_315_686


def test_blank_rows_do_not_send_scattered_points_through_an_octree():
    points = np.random.default_rng(0).integers(0, 10**6, (3000, 3)).astype("f4")
    points[::3] = np.nan
    cloud, stages = Cloud(dict(zip("xyz", points.T, strict=True))), set()
    assert encode_cloud(cloud, Options(effort="fast"), lambda stage, *_: stages.add(stage)).decoded == cloud
    assert "coding fields" in stages and "coding geometry" not in stages
