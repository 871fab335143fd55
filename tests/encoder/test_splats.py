from itertools import pairwise

import numpy as np
import pytest

import o3d_nir
from o3d_nir.errors import InputError
from o3d_nir.formats import splats
from o3d_nir.viewer.scene import COLORS, compose


def fast(cloud, **options):
    return o3d_nir.encode(cloud, effort="fast", **options)


@pytest.fixture(scope="module")
def scene(large):
    return large.take(slice(200))


@pytest.fixture(scope="module")
def large():
    """Of degree 1. The labels number the Gaussians, and the first two share a position."""
    rng, rows = np.random.default_rng(0), 1010
    names = ["x", "y", "z", *splats.BASE_COLOR, splats.OPACITY, *splats.ROTATION]
    fields = {name: rng.normal(0, 1, rows) for name in names}
    fields |= {name: rng.normal(-4, 1, rows) for name in splats.SCALES}
    fields |= {f"f_rest_{k}": rng.normal(0, 0.1, rows) for k in range(9)}
    for name in "xyz":
        fields[name][1] = fields[name][0]
    fields[splats.OPACITY][2] = np.inf
    columns = {name: column.astype("f4") for name, column in fields.items()}
    return o3d_nir.Cloud(columns | {"label": np.arange(rows, dtype="u2")})


def in_order(data):
    decoded = o3d_nir.decode(data)
    return decoded.take(np.argsort(decoded["label"]))


def unit_rotations(cloud):
    quaternions = cloud.stack(splats.ROTATION).astype(float)
    return quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)


def test_every_gaussian_is_kept_while_bytes_rise_and_errors_fall(scene):
    figures = []
    for quality in (1, 3, 5, 7, 9):
        data = fast(scene, quality=quality)
        decoded = in_order(data)
        assert np.array_equal(decoded["label"], scene["label"])
        turn = 1 - np.abs((unit_rotations(scene) * unit_rotations(decoded)).sum(axis=1))
        groups = ("xyz", splats.SCALES, splats.BASE_COLOR, ["f_rest_4"])
        errors = [np.square(scene.stack(names) - decoded.stack(names)).mean() for names in groups]
        figures.append(np.array([-len(data), turn.mean(), *errors]))
    assert all((higher < lower).all() for lower, higher in pairwise(figures))


@pytest.mark.parametrize(
    "options", [{"quality": 2}, {"quality": 5, "tile_rows": 1000}, {"bpp": 200}], ids=str
)
def test_verify_and_compare_hold_a_scene_to_its_bounds(scene, large, options, tmp_path, cli):
    scene = large if "tile_rows" in options else scene
    o3d_nir.write(source := tmp_path / "a.ply", scene)
    summary = o3d_nir.encode_file(source, stream := tmp_path / "a.nir", effort="fast", workers=1, **options)
    assert summary.rows_out == len(scene)
    assert 0.95 <= summary.bits_per_point / options.get("bpp", summary.bits_per_point) <= 1
    assert o3d_nir.verify(stream, source, workers=1).lossy == 1
    assert cli(f"compare {source} {stream}").out.count("within") == len(summary.field_error) == 20
    o3d_nir.write(source, scene.with_fields({"rot_1": -scene["rot_1"]}), force=True)
    assert not o3d_nir.verify(stream, source, workers=1)


def test_a_rate_below_the_lowest_quality_is_refused(scene):
    with pytest.raises(InputError, match="--bpp is too low"):
        fast(scene.take(slice(20)), bpp=5)


def test_named_bounds_beat_the_quality_and_leave_quaternions_unscaled(scene):
    decoded = in_order(fast(scene, quality=1, field_error={"opacity": 0, "rot_[0-2]": 0.01}))
    assert np.array_equal(decoded.stack(["opacity", "rot_3"]), scene.stack(["opacity", "rot_3"]))
    assert 0 < np.abs(decoded["rot_0"] - scene["rot_0"]).max() <= 0.01


def test_each_half_of_the_quality_leaves_the_other_exact(scene):
    shape, paint = [*splats.SCALES, *splats.ROTATION], [*splats.BASE_COLOR, splats.OPACITY, "f_rest_0"]
    assert in_order(fast(scene, color_quality=3)).select(shape) == scene.select(shape)
    assert np.array_equal(in_order(fast(scene, geometry_quality=3)).stack(paint), scene.stack(paint))


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_tiny_scenes_and_broken_gaussians_come_back(scene, rows):
    few = scene.take(slice(rows))
    broken = {name: np.where(few["label"] == 0, np.float32("nan"), few[name]) for name in ("x", "scale_0")}
    broken |= {name: few[name] * (few["label"] != 3) for name in splats.ROTATION}
    decoded = in_order(fast(few.with_fields(broken), quality=3))
    assert (len(decoded), np.isnan(decoded["x"]).sum()) == (rows, min(rows, 1))
    assert not decoded.stack(splats.ROTATION)[3:4].any()


def test_harmonics_are_listed_channel_by_channel(scene):
    wide = scene.with_fields({f"f_rest_{k}": scene["x"] for k in range(45)})
    assert list(splats.bands(wide).values()) == ([1] * 3 + [2] * 5 + [3] * 7) * 3


def test_the_viewer_shows_the_base_colour(scene):
    shades = {
        name: np.full(len(scene), value, "f4")
        for name, value in zip(splats.BASE_COLOR, (-9, 1, 9), strict=True)
    }
    assert compose([("a", scene.with_fields(shades))]).layers[0].attributes[COLORS][0].tolist() == [
        0,
        199,
        255,
    ]
