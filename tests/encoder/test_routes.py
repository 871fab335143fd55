"""--quality and --bpp take the route that suits the cloud."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial import KDTree

import o3d_nir
from o3d_nir import Cloud
from o3d_nir.cloud import AXES, CHANNELS, Scaling
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.plan import Route

STATUE = (20, 20, 1.2)


def code(cloud, **options):
    return encode_cloud(cloud, Options(effort="fast", **options))


def d1(cloud, encoded):
    return o3d_nir.compare(cloud, encoded.decoded, d2=False).d1_psnr


def cloud_of(positions, **fields):
    return Cloud(dict(zip(AXES, positions.T, strict=True)) | fields)


def sphere(rng, count):
    points = rng.normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def terrain(rng, count):
    """In the order of a scanner that flies along x."""
    turns = np.arange(count) / np.sqrt(count)
    x, y = turns + rng.normal(0, 0.1, count), np.abs(turns % 2 - 1) * np.sqrt(count)
    return np.c_[x, y, 3 * np.sin(x / 7) * np.cos(y / 5) + rng.normal(0, 0.1, count)]


def voxelised(rng, count):
    """A ball with bumps."""
    points = sphere(rng, 8 * count)
    radii = np.sqrt(count / 15) + np.sin(points @ rng.normal(0, 5, (3, 4))).sum(axis=1, keepdims=True)
    return np.unique(np.rint(points * radii + 40), axis=0)


def wires(rng, count):
    along, wire = rng.random((count, 1)), rng.integers(6, size=count)
    return rng.random((6, 3))[wire] * along + rng.random((6, 3))[wire] * (1 - along) ** 2


def fog(rng, count):
    return rng.normal(size=(count, 3))


def site(rng, count):
    ground = np.c_[rng.uniform(0, 50, (count, 2)), np.zeros(count)]
    return np.r_[ground, 0.15 * sphere(rng, count // 2) + STATUE]


def colors(positions):
    waves = np.sin(3 * positions / positions.std(axis=0).max())
    return dict(zip(CHANNELS, (128 + 100 * waves).astype("u1").T, strict=True))


def survey(count=4000):
    """Each row has a time of its own."""
    rng = np.random.default_rng(0)
    positions = terrain(rng, count)
    fields = {"time": np.arange(count) / 64, "classification": (positions[:, 2] > 0).astype("u1")}
    stored = cloud_of(np.rint(positions * 1000).astype("i4"), **fields, **colors(positions))
    return Cloud(stored.fields, Scaling((0.001,) * 3, (5e5, 4e6, 0)))


def generated(shape, seed):
    rng = np.random.default_rng(seed)
    positions = shape(rng, int(rng.integers(1500, 4000)))
    if shape not in (voxelised, site):
        positions = positions * 10 ** rng.uniform(-1, 2)
    extras = ({}, colors(positions), {"intensity": rng.integers(4096, size=len(positions)).astype("u2")})
    return cloud_of(positions.astype("f4"), **extras[seed % 3])


def sources(cloud, decoded):
    """The original of each decoded row of a `survey`."""
    return cloud.take(np.rint(decoded["time"] * 64).astype(int))


@pytest.mark.parametrize(
    ("shape", "seed"),
    [(sphere, 0), (terrain, 1), (voxelised, 1), (voxelised, 2), (wires, 0), (fog, 2), (site, 1)],
)
def test_bytes_and_d1_do_not_fall_as_the_quality_rises(shape, seed):
    cloud = generated(shape, seed)
    points = [(len(one.data), d1(cloud, one)) for one in (code(cloud, quality=q) for q in (1, 3, 5, 7, 9))]
    for lower, higher in pairwise(points):
        assert lower[0] <= higher[0] and lower[1] <= higher[1], points
    assert points[0][1] < points[-1][1]


@pytest.mark.parametrize("options", [{"quality": 2}, {"quality": 8}, {"geometry_quality": 5}])
def test_measured_rows_are_neither_invented_nor_cloned(options):
    cloud = survey()
    decoded = code(cloud, **options).decoded
    assert len(np.unique(decoded["time"])) == len(decoded) < len(cloud)
    before = sources(cloud, decoded)
    assert np.array_equal(before["classification"], decoded["classification"])
    assert np.linalg.norm(before.positions - decoded.positions, axis=1).max() <= np.sqrt(3) / 2 * 12
    assert np.array_equal(before.colors, decoded.colors) == ("geometry_quality" in options)


def test_a_surveys_order_is_used_where_its_fields_follow_from_it():
    encoded = code(survey(), quality=8)
    assert encoded.plan.route == Route.IN_ORDER
    assert (np.diff(encoded.decoded["time"]) > 0).all()


def test_no_quality_is_both_larger_and_worse_than_a_max_error():
    cloud = survey()
    bounded = [code(cloud, max_error=limit) for limit in (0.3, 0.8, 2)]
    rivals = [(len(one.data), d1(cloud, one)) for one in bounded]
    for quality in (5, 7, 9):
        encoded = code(cloud, quality=quality)
        size, psnr = len(encoded.data), d1(cloud, encoded)
        assert not [rival for rival in rivals if rival[0] < size and rival[1] > psnr]


def test_a_raw_sweep_takes_longer_range_steps(lidar, tmp_path):
    cloud = lidar(8)
    o3d_nir.write(tmp_path / "a.ply", cloud)
    summary = o3d_nir.encode_file(tmp_path / "a.ply", tmp_path / "a.nir", quality=9, effort="fast")
    assert "along its ray" in summary.notes[0]
    assert summary.rows_out == len(cloud) and summary.bytes < len(code(cloud).data)
    assert o3d_nir.verify(tmp_path / "a.nir", tmp_path / "a.ply", workers=1)


def test_a_scanned_surface_is_upsampled_until_its_grid_is_the_limit():
    cloud = cloud_of(sphere(np.random.default_rng(0), 4000))
    for low, high in [({"quality": 6}, {"quality": 7}), ({"bpp": 0.5}, {"bpp": 8})]:
        assert code(cloud, **low).plan.route == Route.RESAMPLED
        assert code(cloud, **high).plan.thinning


def test_bpp_lands_just_under_its_target_by_thinning():
    cloud, bpp = survey(), 2
    assert 0.97 * bpp <= 8 * len(code(cloud, bpp=bpp).data) / len(cloud) <= bpp


@pytest.mark.parametrize("tile_rows", [None, 2000])
def test_a_dense_object_on_a_site_gets_a_grid_of_its_own(tile_rows, tmp_path):
    positions = site(np.random.default_rng(0), 6000)
    o3d_nir.write(tmp_path / "a.ply", cloud_of(positions, **colors(positions)))
    options = {"quality": 5, "effort": "fast", "tile_rows": tile_rows, "workers": 1}
    o3d_nir.encode_file(tmp_path / "a.ply", tmp_path / "a.nir", **options)
    decoded = o3d_nir.decode(tmp_path / "a.nir").positions
    assert np.quantile(KDTree(decoded).query(positions[6000:])[0], 0.95) < 0.03
    assert o3d_nir.verify(tmp_path / "a.nir", tmp_path / "a.ply", workers=1)


@pytest.mark.parametrize("options", [{"quality": 4}, {"bpp": 5}])
def test_tiles_are_thinned_on_one_lattice(options, tmp_path):
    o3d_nir.write(
        tmp_path / "a.ply", cloud_of(survey().positions, time=survey()["time"], **colors(survey().positions))
    )
    summary = o3d_nir.encode_file(
        tmp_path / "a.ply", tmp_path / "a.nir", effort="fast", tile_rows=1500, workers=1, **options
    )
    decoded = o3d_nir.decode(tmp_path / "a.nir")
    assert len(np.unique(decoded.positions, axis=0)) == len(np.unique(decoded["time"])) == len(decoded)
    steps = np.diff(np.unique(decoded["x"]))
    assert steps == pytest.approx(steps[0])
    assert summary.bits_per_point <= options.get("bpp", np.inf)
    assert o3d_nir.verify(tmp_path / "a.nir", tmp_path / "a.ply", workers=1)


def test_a_folder_is_thinned_on_one_lattice(tmp_path):
    (tmp_path / "in").mkdir()
    for name, scale in [("a", 1), ("b", 1.7)]:
        positions = scale * terrain(np.random.default_rng(0), 2000)
        o3d_nir.write(tmp_path / "in" / f"{name}.ply", cloud_of(positions, time=np.arange(2000.0)))
    o3d_nir.encode_folder(tmp_path / "in", tmp_path / "out", quality=4, effort="fast", workers=1)
    a, b = (np.unique(o3d_nir.decode(path)["x"]) for path in sorted((tmp_path / "out").glob("*.ply.nir")))
    assert np.isin(a, b).all()
    assert o3d_nir.verify(tmp_path / "out", tmp_path / "in", workers=1)


def test_a_thinly_sampled_surface_gets_no_pinholes():
    rng = np.random.default_rng(0)
    x, y = np.indices((120, 120)).reshape(2, -1)
    kept = rng.random(len(x)) < np.where(x < 60, 0.9, 0.45)
    cloud = cloud_of(np.c_[x, y, np.rint(0.1 * x + 4 * np.sin(y / 25))][kept])
    decoded = code(cloud, quality=4).decoded
    inner = np.indices((100, 100)).reshape(2, -1).T + 10
    assert np.mean(KDTree(decoded.positions[:, :2]).query(inner)[0] > 0) < 0.01
