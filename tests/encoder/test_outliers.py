"""Estimates made from the data stand up to markers and outliers, and the check catches what does not."""

import numpy as np
import pytest

import o3d_nir
from o3d_nir import Cloud, InputError
from o3d_nir.batch.one_grid import check_grid_of_table, with_one_grid
from o3d_nir.bitstream.container import Stream
from o3d_nir.bitstream.grid import UNIT_GRID, Scale
from o3d_nir.cloud import AXES, CHANNELS, Scaling
from o3d_nir.encoder import plan, prepared, routes
from o3d_nir.encoder.check import unexplained_errors
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.prepared import bound_error
from o3d_nir.formats.table import Table
from o3d_nir.metrics import default_peak
from o3d_nir.metrics.markers import Markers
from o3d_nir.samples import to_sample
from o3d_nir.spatial.grids import looks_like_degrees, native_grid, suited_grid, voxel_side

FLT_MAX = float(np.finfo("f4").max)
MARKS = [(0, 0, 0), (-9999,) * 3, (FLT_MAX,) * 3, (0.1234, -0.4321, 2.2)]


def code(cloud, **options):
    return encode_cloud(cloud, Options(effort="fast", **options))


def cloud_of(positions, dtype="f4"):
    return Cloud(dict(zip(AXES, np.asarray(positions, dtype).T, strict=True)))


def sphere(count=3000):
    """Of radius 1, about (0, 0, 2)."""
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True) + (0, 0, 2)


def marked(mark, every, count=3000):
    """A sphere's points, each after `every - 1` markers."""
    rows = np.tile(np.array(mark, float), (count * every, 1))
    rows[every - 1 :: every] = sphere(count)
    return cloud_of(rows)


def off_the_sphere(cloud):
    positions = cloud.positions
    return positions[np.abs(np.linalg.norm(positions - (0, 0, 2), axis=1) - 1) > 0.4]


def painted(cloud, dtype, white, odd=None, rows=slice(5, 6)):
    rgb = (cloud.stack(CHANNELS) * (white / 255)).astype(dtype)
    if odd is not None:
        rgb[rows, 0] = odd
    return cloud.with_fields(dict(zip(CHANNELS, rgb.T, strict=True)))


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("every", [2, 64])
def test_markers_change_neither_the_grid_nor_the_peak(mark, every):
    cloud = marked(mark, every)
    assert voxel_side(cloud, suited_grid(cloud)[0]) == 0.05
    assert default_peak(cloud) == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize(
    "options", [{"quality": 5}, {"voxel_size": 0.07}, {"voxel_size": 0.07, "quality": 5}]
)
def test_a_heap_of_markers_comes_back_as_one_row_in_its_place(mark, options):
    decoded, clean = code(marked(mark, 2), **options).decoded, code(cloud_of(sphere()), **options).decoded
    assert off_the_sphere(decoded).tolist() == cloud_of([mark]).positions.tolist()
    assert len(decoded) == len(clean) + 1


@pytest.mark.parametrize("mark", MARKS)
def test_max_error_leaves_markers_where_they_are(mark):
    cloud = marked(mark, 2)
    decoded = code(cloud, max_error=0.013).decoded
    assert decoded.take(slice(0, None, 2)) == cloud.take(slice(0, None, 2))
    assert decoded != cloud


def test_heights_of_no_data_are_kept_exactly():
    rows = sphere()
    rows[::3, 2] = -9999
    cloud = cloud_of(rows)
    encoded = code(cloud, quality=5)
    decoded = encoded.decoded
    assert "no return" in encoded.notes[-1]
    assert decoded.take(decoded["z"] < 0) == cloud.take(slice(0, None, 3))


def test_points_are_not_mistaken_for_markers(ball):
    plane = np.c_[np.indices((20, 20)).reshape(2, -1).T, np.full(400, 32768)]
    ramp = np.c_[np.arange(9900, 10000), np.zeros((100, 2))]
    for cloud in (
        ball().take(np.arange(500).repeat(40)),
        cloud_of(plane),
        cloud_of(plane % 32),
        cloud_of(ramp),
    ):
        assert not Markers.of(cloud).rows.any()


def test_a_pattern_in_the_rows_does_not_pass_for_a_grid():
    rows = np.random.default_rng(0).integers(1000, size=(4 * 4096, 3))
    rows[::4] = rows[::4] // 100 * 100
    assert native_grid(cloud_of(rows)) == UNIT_GRID


def test_a_far_stray_does_not_set_the_peak():
    rows = sphere() + np.array([5e5, 4e6, 0])
    rows[7] = 0
    assert default_peak(cloud_of(rows, "f8")) == pytest.approx(2, abs=0.01)


def test_a_folders_grid_ignores_markers_and_clouds_of_nothing_else():
    clouds = [marked((0, 0, 0), 2), cloud_of(np.zeros((500, 3))), marked((-9999,) * 3, 8)]
    assert with_one_grid(Options(quality=5), 3, clouds.__getitem__).grid_size == 0.05
    with pytest.raises(InputError, match=r"too coarse for points 0\.05 apart"):
        check_grid_of_table(Table.of(clouds[0]), 1)


@pytest.mark.parametrize("mark", MARKS)
def test_tiles_keep_markers_and_their_peak(mark, tmp_path):
    o3d_nir.write(tmp_path / "a.ply", marked(mark, 3))
    options = {"quality": 9, "effort": "fast", "tile_rows": 2000, "workers": 1}
    summary = o3d_nir.encode_file(tmp_path / "a.ply", tmp_path / "a.nir", **options)
    strays = off_the_sphere(o3d_nir.decode(tmp_path / "a.nir"))
    assert np.unique(strays, axis=0).tolist() == cloud_of([mark]).positions.tolist()
    assert summary.quality.max_error < 0.15
    assert summary.quality.peak == pytest.approx(2, abs=0.01)


ODD_COLORS = [
    ("f4", 1, 2.1),
    ("f4", 1, -9999),
    ("f4", 1, FLT_MAX),
    ("f4", 1, np.nan),
    ("u2", 255, 65535),
    ("u2", 1023, 65535),
    ("i2", 255, -9999),
]


@pytest.mark.parametrize(("dtype", "white", "odd"), ODD_COLORS)
@pytest.mark.parametrize("rows", [slice(5, 6), slice(0, None, 10)])
def test_odd_colours_are_kept_and_harm_no_others(ball, dtype, white, odd, rows):
    clean, cloud = painted(ball(), dtype, white), painted(ball(), dtype, white, odd, rows)
    assert cloud.white == white
    assert np.array_equal(to_sample(cloud)["feat"][:, 1:], clean.colors[:, 1:])
    decoded, usual = (code(one, color_quality=7).decoded for one in (cloud, clean))
    decoded = decoded.take(np.lexsort(decoded.positions.T[::-1]))
    assert decoded.take(rows) == cloud.take(rows)
    assert np.abs(decoded["green"] / white - cloud["green"] / white).mean() < 0.02
    expected = o3d_nir.compare(clean, usual, d2=False).y_psnr
    assert o3d_nir.compare(cloud, decoded, d2=False).y_psnr == pytest.approx(expected, abs=1.5)


def test_y_psnr_shows_flattened_colour_beside_an_outlier(ball):
    cloud = painted(ball(), "u2", 255, 65535)
    flat = cloud.with_fields({name: cloud[name] // 257 * 257 for name in CHANNELS})
    assert o3d_nir.compare(cloud, flat, d2=False).y_psnr < 10


def test_a_few_bright_points_on_black_keep_their_depth(ball):
    cloud = painted(ball(), "u2", 65535)
    lit = np.arange(len(cloud)) < 10
    assert cloud.with_fields({name: cloud[name] * lit for name in CHANNELS}).white == 65535


@pytest.mark.parametrize("brightest", [0.003, 4])
def test_dark_and_overexposed_floats_are_coded_in_fine_steps(ball, brightest):
    cloud = painted(ball(), "f4", brightest)
    decoded = code(cloud, color_quality=9).decoded
    decoded = decoded.take(np.lexsort(decoded.positions.T[::-1]))
    assert np.abs(decoded["green"] - cloud["green"]).mean() < 0.02 * max(brightest, 1)


def block(middle, size):
    return middle + np.random.default_rng(0).uniform(-0.5, 0.5, (2000, 3)) * size


@pytest.mark.parametrize("options", [{"quality": 5}, {"bpp": 4}, {"max_error": 0.01}, {"voxel_size": 0.1}])
def test_degrees_with_no_crs_are_refused_where_points_would_move(options):
    rows = block((-73.97, 40.73, 20), (0.002, 0.002, 22))
    rows[::2] = 0
    cloud = cloud_of(rows, "f8")
    with pytest.raises(InputError, match="look like degrees"):
        code(cloud, **options)
    assert code(cloud).decoded == cloud


def test_a_las_scale_betrays_degrees_on_flat_land():
    stored = cloud_of(block((85e6, 471e6, 400), (1e7, 1e7, 2000)), "i4").fields
    assert looks_like_degrees(Cloud(stored, Scaling((1e-7, 1e-7, 0.01), (0, 0, 0))))
    assert not looks_like_degrees(Cloud(stored, Scaling((1e-7,) * 3, (0, 0, 0))))


@pytest.mark.parametrize(
    ("middle", "size"),
    [
        ((0, 0, 0), (0.002, 0.002, 0.002)),
        ((1.5, 2, 1), (0.001, 0.001, 3)),
        ((8.5, 47, 1), (0.1, 0.1, 0.1)),
        ((20, 30, 5), (0.05, 0.05, 10)),
        ((20, 30, 5), (0, 0, 10)),
    ],
)
def test_objects_in_metres_are_not_taken_for_degrees(middle, size):
    assert not looks_like_degrees(cloud_of(block(middle, size), "f8"))


@pytest.mark.parametrize(
    "options",
    [{}, {"quality": 1}, {"quality": 9}, {"color_quality": 9}, {"max_error": 3}, {"voxel_size": 3}],
)
def test_the_check_passes_a_stream_and_names_what_it_cannot_explain(ball, options):
    cloud = ball(30)
    encoded = code(cloud, **options)
    stream, decoded = Stream.from_bytes(encoded.data), encoded.decoded

    def errors(result):
        return " ".join(unexplained_errors(cloud, result, stream.header, stream.sections))

    assert errors(decoded) == ""
    assert "no decoded point within" in errors(decoded.with_fields({"x": decoded["x"] + 60}))
    assert "no decoded point within" in errors(decoded.take(slice(0)))
    if options != {"quality": 1}:  # whose step is over half of the scale
        assert "Green is off by" in errors(decoded.with_fields({"green": decoded["green"] * 0}))


@pytest.mark.parametrize("options", [{"quality": 9}, {"geometry_quality": 1}, {"color_quality": 9}])
def test_the_check_allows_for_noise_and_repeated_points(options):
    rng = np.random.default_rng(0)
    cloud = cloud_of(rng.random((1500, 3)).repeat(2, axis=0))
    cloud = cloud.with_fields(
        dict(zip(CHANNELS, rng.integers(2, size=(3, 3000), dtype="u1") * 255, strict=True))
    )
    encoded = code(cloud, **options)
    stream = Stream.from_bytes(encoded.data)
    assert unexplained_errors(cloud, encoded.decoded, stream.header, stream.sections) == []


def test_the_encoder_refuses_a_grid_of_its_own_that_crushes_the_cloud(monkeypatch):
    cloud = cloud_of(sphere())
    assert len(code(cloud, quality=7, grid_size=1).decoded) < 64
    monkeypatch.setattr(plan, "suited_grid", lambda *_: (UNIT_GRID, True))
    with pytest.raises(InputError, match="A grid of 1 merges 512 of the points"):
        code(cloud, quality=9)


def test_the_encoder_refuses_a_colour_scale_that_flattens_the_cloud(ball, monkeypatch):
    monkeypatch.setattr(routes, "lossy_color_scale", lambda cloud: (Scale(257), np.ones(len(cloud), bool)))
    with pytest.raises(InputError, match="flatten the others"):
        code(painted(ball(), "u2", 255, 65535), color_quality=9)


def test_the_encoder_refuses_points_that_moved_too_far(monkeypatch):
    monkeypatch.setattr(prepared, "bound_error", lambda cloud, limit: bound_error(cloud, 10 * limit))
    with pytest.raises(InputError, match=r"far worse .* no decoded point within 0\.001"):
        code(cloud_of(sphere()), max_error=0.001)
