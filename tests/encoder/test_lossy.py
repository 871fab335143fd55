import numpy as np
import pytest
from scipy.spatial import KDTree

import o3d_nir
from o3d_nir import Cloud, InputError, UsageError
from o3d_nir.cloud import Scaling
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options


def code(cloud, **options):
    return encode_cloud(cloud, Options(**{"effort": "fast", **options}))


def rows_of(cloud, names="xyz"):
    return sorted(cloud.stack(names).tolist())


@pytest.fixture(scope="module")
def scan(ball):
    """Float positions on no grid, far from the origin, with a label."""
    cloud = ball(24, "f8")
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (3, len(cloud)))
    moved = {axis: (cloud[axis] + jitter[i]) * 0.0123 + 7e5 for i, axis in enumerate("xyz")}
    return cloud.with_fields(moved | {"label": (cloud["z"] // 12).astype("u1")})


def test_higher_qualities_are_larger_and_better(ball):
    cloud = ball(40)
    results = [code(cloud, quality=quality) for quality in (1, 3, 5, 8)]
    measured = [o3d_nir.compare(cloud, result.decoded, d2=False) for result in results]
    for series in (
        [len(r.data) for r in results],
        [m.d1_psnr for m in measured],
        [m.y_psnr for m in measured],
    ):
        assert series == sorted(set(series))
    assert measured[-1].max_error <= 2
    assert measured[-1].y_psnr > 33


def test_upsampling_gives_each_point_a_nearest_originals_appearance(ball):
    cloud = ball()
    cloud = cloud.with_fields({"alpha": np.random.default_rng(0).permutation(len(cloud)).astype("u2")})
    decoded = code(cloud, geometry_quality=3).decoded
    sources = cloud.take(np.argsort(cloud["alpha"])[decoded["alpha"]])
    assert rows_of(decoded) != rows_of(cloud)
    assert np.array_equal(decoded.colors, sources.colors)
    moves = np.linalg.norm(decoded.positions - sources.positions, axis=1)
    assert moves == pytest.approx(KDTree(cloud.positions).query(decoded.positions)[0])


def test_lossy_colour_keeps_positions_on_or_off_a_grid(ball, scan):
    for cloud in (ball(), scan):
        cloud = cloud.take(np.append(np.arange(len(cloud)), [5, 5]))
        encoded = code(cloud, color_quality=6)
        assert rows_of(encoded.decoded) == rows_of(cloud)
        assert 30 < o3d_nir.compare(cloud, encoded.decoded, d2=False).y_psnr < 60


@pytest.mark.parametrize(
    ("dtype", "white"), [("u2", 65535), ("u2", 1023), ("u4", 2**32 - 1), ("f4", 1), ("f4", 1.3), ("i2", -900)]
)
def test_lossy_colours_come_back_on_their_own_scale(ball, dtype, white):
    cloud = ball()
    names = ("red", "green", "blue")
    cloud = cloud.with_fields(
        {name: ((cloud[name] + 0.3) * float(white) / 255).astype(dtype) for name in names}
    )
    spread = cloud["red"].std()
    decoded = code(cloud, quality=7).decoded
    assert decoded.dtypes == cloud.dtypes
    assert decoded["red"].mean() == pytest.approx(cloud["red"].mean(), rel=0.03)
    assert decoded["red"].std() == pytest.approx(spread, rel=0.05)


def test_lossy_colour_resolves_the_dense_part_of_an_uneven_scan():
    rng = np.random.default_rng(0)
    x, y = np.concatenate([rng.random((2500, 2)), rng.random((1500, 2)) * 0.05]).T
    level = (128 + 100 * np.sin(600 * x)).astype("u1")
    cloud = Cloud({"x": x, "y": y, "z": x * 0, "red": level, "green": level, "blue": level})
    assert o3d_nir.compare(cloud, code(cloud, color_quality=9).decoded, d2=False).y_psnr > 33


@pytest.mark.parametrize("quality", [1, 2])
def test_outliers_do_not_thin_a_surface(ball, quality):
    shell = ball(20).positions
    strays = np.random.default_rng(0).integers(100, 3000, (200, 3))
    decoded = o3d_nir.decode(o3d_nir.encode(np.vstack([shell, strays]), quality=quality, effort="fast"))
    assert (decoded.positions.max(axis=1) < 100).sum() > 0.8 * len(shell)


def test_a_chosen_grid_is_named_and_survives_an_outlier_and_a_nan(scan):
    x = scan["x"].copy()
    x[:2] = 1e9, np.nan
    encoded = code(scan.with_fields({"x": x}), quality=8)
    assert encoded.dropped == 1
    assert "grid of 0.00744," in encoded.notes[0]
    assert encoded.decoded["x"].max() == pytest.approx(1e9, abs=0.004)
    assert KDTree(encoded.decoded.positions).query(scan.positions)[0].max() < 0.04


def test_a_voxel_size_merges_points_on_a_grid_at_the_origin():
    fields = {"x": [0.96, 1.01, 1.26], "y": [0.0] * 3, "z": [-0.1] * 3, "label": [1, 2, 3]}
    cloud = Cloud(fields | {name: np.array([10, 20, 200], "u1") for name in ("red", "green", "blue")})
    decoded = code(cloud, voxel_size=0.1).decoded
    assert rows_of(decoded, ["x", "z", "label", "red"]) == [[1.0, -0.1, 2, 15], [1.3, -0.1, 3, 200]]
    floats = cloud.with_fields({name: [0.25, 0.5, 1.0] for name in ("red", "green", "blue")})
    assert sorted(code(floats, voxel_size=0.1).decoded["red"]) == [0.375, 1.0]


@pytest.mark.parametrize("limit", [1e-3, 0.02, 0.5])
def test_max_error_holds_on_the_written_values_and_keeps_the_rows(scan, limit):
    single = scan.with_fields({axis: (scan[axis] - 6.99e5).astype("f4") for axis in "xyz"})
    stored = {axis: np.rint((scan[axis] - 7e5) * 1e4).astype("i4") for axis in "xyz"}
    for cloud in (scan, single, Cloud(scan.with_fields(stored).fields, Scaling((1e-4,) * 3, (7e5,) * 3))):
        encoded = code(cloud, max_error=limit)
        assert 0 < np.linalg.norm(encoded.decoded.positions - cloud.positions, axis=1).max() <= limit
        assert np.array_equal(encoded.decoded.stack(["red", "label"]), cloud.stack(["red", "label"]))
        assert o3d_nir.info(encoded.data).max_error == limit


def test_max_error_codes_a_voxelised_surface_once_where_exact_coding_wins(ball):
    cloud, stages = ball(36).select(()), []
    encoded = encode_cloud(cloud, Options(max_error=2, effort="fast"), lambda stage, *_: stages.append(stage))
    assert encoded.decoded == cloud and "Exact positions" in encoded.notes[0]
    assert "coding fields" not in stages


def test_a_sparse_cloud_keeps_its_positions_at_the_top_qualities(ball):
    cloud = ball(20)
    cloud = cloud.with_fields({axis: np.floor(cloud[axis] * 2.5) for axis in "xyz"})
    encoded = code(cloud, quality=8)
    assert rows_of(encoded.decoded) == rows_of(cloud)
    assert "positions were kept exactly" in encoded.notes[0]
    assert rows_of(code(cloud, quality=3).decoded) != rows_of(cloud)


def test_a_lossy_file_is_never_larger_than_the_exact_one():
    x, y = np.indices((64, 64)).reshape(2, -1)
    plane = Cloud({"x": x, "y": y, "z": np.zeros_like(x)})
    exact = len(code(plane).data)
    assert all(len(code(plane, quality=quality).data) <= exact for quality in (1, 5, 9))


@pytest.mark.parametrize(("bpp", "geometry_only"), [(0.3, False), (1.5, False), (5, False), (0.25, True)])
def test_bpp_lands_just_under_its_target(ball, bpp, geometry_only):
    cloud = ball(40)
    size = len(code(cloud, bpp=bpp, geometry_only=geometry_only).data)
    assert 0.97 * bpp <= 8 * size / len(cloud) <= bpp


def test_bpp_moves_geometry_where_colour_is_flat(ball):
    cloud = ball(40)
    cloud = cloud.with_fields(dict.fromkeys(("red", "green", "blue"), np.full(len(cloud), 90, "u1")))
    assert 0.97 * 0.25 <= 8 * len(code(cloud, bpp=0.25).data) / len(cloud) <= 0.25


def test_a_bpp_that_exact_coding_meets_loses_nothing(ball):
    cloud = ball()
    assert code(cloud, bpp=8 * len(code(cloud).data) / len(cloud) + 0.1).decoded == cloud


def test_an_impossible_bpp_names_the_minimum_and_the_fields(ball):
    cloud = ball()
    cloud = cloud.with_fields({"time": np.random.default_rng(0).random(len(cloud))})
    with pytest.raises(InputError, match=r"at least \d+\.\d+, of which time take"):
        code(cloud, bpp=0.1)


def test_chunks_meet_without_a_crack(ball):
    cloud = ball(115).select(())
    encoded = code(cloud, geometry_quality=3)
    assert o3d_nir.info(encoded.data).chunks == 2
    layers = np.bincount(encoded.decoded["x"].astype(int))[100:132]
    assert layers.min() > 0.8 * np.median(layers)


@pytest.mark.parametrize(
    "options",
    [{"quality": 0}, {"bpp": float("nan")}, {"effort": "slow"}, {"quality": 5, "bpp": 1}, {"fields": "red"}],
)
def test_wrong_options_are_usage_errors(options):
    with pytest.raises(UsageError):
        Options(**options)
