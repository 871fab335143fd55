import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

import o3d_nir
from o3d_nir.bitstream import weave
from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.index import open_index
from o3d_nir.cloud import CHANNELS, Cloud, bits
from o3d_nir.codecs.multiscale.geometry import GeometryParameters

FAST = {"effort": "fast"}
TILED = {"tile_rows": 3000, **FAST}


def row_set(cloud):
    return sorted(zip(*(bits(column).tolist() for column in cloud.fields.values()), strict=True))


@pytest.fixture(scope="module")
def awkward(ball):
    """A sorted part, a shuffled one, one on a finer grid and one on none; duplicates, NaN and -0.0."""
    rng, cloud = np.random.default_rng(0), ball(14)
    parts = [cloud, cloud.take(rng.permutation(len(cloud))), cloud, cloud]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in cloud.fields}
    columns["x"][2 * len(cloud) :] *= 0.25
    columns["y"][3 * len(cloud) :] += rng.random(len(cloud), "f4")
    columns["z"][[5, 4000, 9000]] = np.nan, -0.0, np.inf
    return Cloud(columns | {"label": rng.integers(0, 3, 4 * len(cloud), "u2")})


def test_tiles_of_different_kinds_give_back_the_very_table(awkward):
    data = o3d_nir.encode(awkward, **TILED)
    info = o3d_nir.info(data)
    assert o3d_nir.decode(data) == awkward
    assert (info.tiles, info.rows, info.losses) == (4, len(awkward), ())
    assert sum(info.sections.values()) == len(data)
    assert sorted(info.models) == ["color: msc 1", "fields: scan 1", "geometry: msg 1"]


@pytest.mark.parametrize("heap", [0, 12_000])
def test_a_shuffled_cloud_is_cut_in_space_and_comes_back_in_order(awkward, heap):
    rows = np.append(np.arange(len(awkward)), np.zeros(heap, int))
    cloud = awkward.take(np.random.default_rng(1).permutation(rows))
    o3d_nir.write("in.ply", cloud)
    o3d_nir.encode_file("in.ply", "a.nir", workers=1, **TILED)
    o3d_nir.decode_file("a.nir", "back.ply", workers=1)
    assert Path("back.ply").read_bytes() == Path("in.ply").read_bytes()
    assert o3d_nir.decode("a.nir", fields=["label"]) == cloud.select(["label"])
    with open_index("a.nir") as index:
        assert index.weave and max(tile.rows for tile in index.tiles) <= 9000
    part = o3d_nir.decode_file("a.nir", "part.ply", box=[(20, 20), (40, 40)], workers=1)
    assert part.chunks_read < part.chunks
    inside = cloud.take((cloud["x"] >= 20) & (cloud["y"] >= 20) & ~np.isnan(cloud["z"]))
    assert row_set(o3d_nir.read("part.ply")) == row_set(inside)


@pytest.mark.parametrize("numbers", [[0, 0, 0], [0, 1, 2], [0, 1, 2**32 - 1]])
def test_a_weave_that_does_not_fit_its_tiles_is_refused(ball, numbers):
    tiles = [ball(2).take(slice(2)), ball(2).take(slice(1))]
    loom = weave.Loom(tiles[0].take(slice(0)), [2, 1], io.BytesIO())
    chunk = weave.encode(np.array(numbers))
    assert weave.decode(chunk).tolist() == numbers
    with pytest.raises(o3d_nir.StreamError, match="weave"):
        list(loom.weave(tiles, [chunk]))


def test_a_free_order_keeps_every_row(awkward):
    data = o3d_nir.encode(awkward, any_order=True, fields=["label"], **TILED)
    assert row_set(o3d_nir.decode(data)) == row_set(awkward.select(["label"]))
    assert o3d_nir.info(data).losses == ("row order", "fields")


def test_an_error_bound_holds_row_by_row(awkward):
    data = o3d_nir.encode(awkward, max_error=2, **TILED)
    with np.errstate(invalid="ignore"):
        moves = np.linalg.norm(o3d_nir.decode(data).positions - awkward.positions, axis=1)
    assert 1 < np.nanmax(moves) <= o3d_nir.info(data).max_error == 2


def test_no_cut_splits_a_voxel(awkward):
    whole, tiled = (o3d_nir.decode(o3d_nir.encode(awkward, voxel_size=3, **how)) for how in (FAST, TILED))
    assert row_set(tiled) == row_set(whole)


@pytest.mark.parametrize("options", [{"any_order": True}, {"voxel_size": 1}], ids=str)
def test_a_heap_of_equal_points_makes_no_huge_tile(ball, options):
    cloud = ball(9).select(())
    cloud = cloud.take(np.append(np.arange(len(cloud)), np.zeros(20_000, int)))
    with open_index(data := o3d_nir.encode(cloud, **options, **TILED)) as index:
        assert max(tile.rows for tile in index.tiles) <= 9000
    assert row_set(o3d_nir.decode(data)) == row_set(ball(9).select(()) if "voxel_size" in options else cloud)


@pytest.mark.parametrize("suffix", [".ply", ".las", ".laz", ".txt", ".pcd"])
def test_a_file_comes_back_byte_for_byte(cli, ball, suffix):
    o3d_nir.write(f"in{suffix}", ball(20))
    assert "2 tiles" in cli(f"encode in{suffix} a.nir --tile-rows 3000 --effort fast --workers 1").out
    cli(f"decode a.nir back{suffix} --workers 1")
    assert Path(f"back{suffix}").read_bytes() == Path(f"in{suffix}").read_bytes()
    assert "2 tiles" in cli("info a.nir").out


def test_the_bytes_depend_on_neither_the_workers_nor_the_way_in(awkward):
    o3d_nir.write("in.ply", awkward)
    summary = o3d_nir.encode_file("in.ply", "a.nir", quality=6, workers=2, **TILED)
    assert Path("a.nir").read_bytes() == o3d_nir.encode(o3d_nir.read("in.ply"), quality=6, **TILED)
    assert "2 rows with no finite position were left out." in summary.notes
    assert sorted(path.name for path in Path().iterdir()) == ["a.nir", "in.ply"]


@pytest.mark.parametrize("quality", [5, 7])
def test_lossy_tiles_leave_no_cracks(ball, quality):
    cloud = ball(50)
    o3d_nir.write("in.ply", cloud, force=True)
    summary = o3d_nir.encode_file("in.ply", "a.nir", quality=quality, tile_rows=8000, workers=1, **FAST)
    tiled, whole = o3d_nir.decode("a.nir"), o3d_nir.decode(o3d_nir.encode(cloud, quality=quality, **FAST))
    with open_index("a.nir") as index:
        corners = np.array([corner for tile in index.tiles for corner in tile.bounds])
        assert len(index.tiles) == 5 and len(index.sections) == 2
    cuts = [(axis, value) for corner in corners for axis, value in enumerate(corner) if 30 < value < 70]
    near = cloud.positions[np.any([cloud.positions[:, axis] == value for axis, value in cuts], axis=0)]
    gaps = [np.mean(KDTree(decoded.positions).query(near)[0] ** 2) for decoded in (tiled, whole)]
    assert gaps[0] < 1.3 * gaps[1] + 0.05
    assert len(np.unique(tiled.positions, axis=0)) == len(tiled)
    measured = o3d_nir.compare(cloud, tiled, d2=False)
    assert (summary.quality.peak, summary.quality.rows) == (measured.peak, measured.rows)
    assert summary.quality.d1_psnr == pytest.approx(measured.d1_psnr, abs=0.2)
    assert summary.quality.y_psnr == pytest.approx(measured.y_psnr, abs=0.2)


def test_colour_steps_less_at_a_seam_for_its_weight(ball, monkeypatch):
    def step():
        data = o3d_nir.encode(cloud, color_quality=3, tile_rows=4000, **FAST)
        decoded = o3d_nir.decode(data)
        with open_index(data) as index:
            tiles = np.repeat(np.arange(len(index.tiles)), [tile.rows for tile in index.tiles])
        first, second = KDTree(decoded.positions).query_pairs(1, output_type="ndarray").T
        return np.abs(1.0 * decoded.colors[first] - decoded.colors[second])[
            tiles[first] != tiles[second]
        ].mean()

    cloud = ball(30)
    # Without the noise, exact colours would be smaller than lossy ones.
    colors = 4 * cloud.positions + np.random.default_rng(0).integers(2, size=(len(cloud), 3))
    cloud = cloud.with_fields(dict(zip(CHANNELS, colors.astype("u1").T, strict=True)))
    weighted = step()
    monkeypatch.setattr("o3d_nir.codecs.multiscale.color._SEAM_WEIGHT", 1)
    assert weighted < 0.9 * step()


def test_a_rate_is_met_over_all_tiles(ball, monkeypatch):
    monkeypatch.setattr("o3d_nir.encoder.tiles.divider._LEAST_SAMPLE_ROWS", 0)
    cloud = ball(50)
    data = o3d_nir.encode(cloud, bpp=1.0, tile_rows=12_000, **FAST)
    assert 0.97 < 8 * len(data) / len(cloud) <= 1
    with pytest.raises(o3d_nir.InputError, match="too low"):
        o3d_nir.encode(ball(20), bpp=0.01, **TILED)


def test_tiles_share_one_fitted_network(ball):
    cloud = ball(70).select(())
    cloud = cloud.take(np.random.default_rng(0).random(len(cloud)) < np.where(cloud["z"] % 2, 0.95, 0.3))
    how = {"tile_rows": 15_000, "overrides": {"model.occupancy.steps": 150}}
    with open_index(data := o3d_nir.encode(cloud, **how)) as index:
        (geometry,) = index.sections
        assert len(index.tiles) == 3 and GeometryParameters.from_bytes(geometry.shared).octree.correction
    assert o3d_nir.decode(data) == cloud
    assert len(data) < len(o3d_nir.encode(cloud, effort="fast", **how))


def test_tiles_share_the_networks_of_their_fields_from_a_sample(monkeypatch):
    monkeypatch.setattr("o3d_nir.encoder.tiles.divider._LEAST_SAMPLE_ROWS", 0)
    rng, i = np.random.default_rng(0), np.arange(120_000)
    first = rng.integers(-99, 99, len(i))
    cloud = Cloud(
        {
            "x": i // 100,
            "y": i % 100,
            "z": 0 * i,
            "a": first,
            "b": 40 * np.abs(first) + rng.integers(0, 60, len(i)),
        }
    )
    with open_index(data := o3d_nir.encode(cloud, tile_rows=60_000)) as index:
        (fields,) = (section for section in index.sections if section.task == Task.FIELDS)
        assert fields.shared and all(fields in tile.sections for tile in index.tiles)
    assert o3d_nir.decode(data) == cloud
    assert len(data) < len(o3d_nir.encode(cloud, tile_rows=60_000, **FAST))


@pytest.mark.parametrize("options", [{}, {"any_order": True}], ids=str)
def test_memory_does_not_follow_the_file(options):
    def peaks(rows):
        i = np.arange(rows)
        wide = {f"f{k}": np.zeros(rows) for k in range(4)}
        o3d_nir.write("in.ply", {"x": i // 100, "y": i % 100, "z": i // 700} | wide, force=True)
        tracemalloc.start()
        o3d_nir.encode_file("in.ply", "a.nir", tile_rows=20_000, workers=1, force=True, **options, **FAST)
        encoding = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        o3d_nir.decode_file("a.nir", "back.ply", workers=1, force=True)
        decoding = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([encoding, decoding])

    peaks(100)
    added = peaks(400_000) - peaks(140_000)
    assert added.max() < 0.2 * 260_000 * 44


@pytest.mark.parametrize("shuffled", [False, True])
def test_damage_to_a_tiled_stream_is_refused(cli, ball, shuffled):
    cloud = ball(10).select(())
    rows = np.random.default_rng(0).permutation(len(cloud)) if shuffled else slice(None)
    data = o3d_nir.encode(cloud.take(rows), tile_rows=1000, **FAST)
    for i in range(0, len(data), len(data) // 150):
        for damaged in (data[:i], data[:i] + bytes([data[i] ^ 4]) + data[i + 1 :]):
            with pytest.raises(o3d_nir.StreamError):
                o3d_nir.decode(damaged)
    Path("a.nir").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    assert "a.nir" in cli("decode a.nir back.ply --workers 1", 1).err
    assert [path.name for path in Path().iterdir()] == ["a.nir"]


@pytest.mark.parametrize("options", [{}, {"any_order": True}, {"quality": 5}], ids=str)
def test_a_box_gives_its_rows_from_the_chunks_that_hold_them(cli, ball, options):
    cloud = ball(30)
    cloud = cloud.with_fields({"x": cloud["x"] - 40})
    Path("a.nir").write_bytes(data := o3d_nir.encode(cloud, **options, **TILED))
    whole = o3d_nir.decode(data)
    inside = whole.take((whole["x"] <= -30) & (whole["y"] <= 25) & (whole["z"] >= 40))
    result = json.loads(cli("decode a.nir part.ply --box -50,0,40,-30,25,inf --workers 1 --json").out)
    assert len(inside) and o3d_nir.read("part.ply") == inside
    assert result["chunks_read"] <= result["chunks"] / 2 and not result["notes"]
    assert o3d_nir.decode(data, box=[(-50, 0), (-30, 25)]) == whole.take(
        (whole["x"] <= -30) & (whole["y"] <= 25)
    )
    assert "no point" in cli("decode a.nir none.ply --box 500,500,600,600").out


def test_a_box_is_in_the_units_of_a_las_file(cli, ball):
    o3d_nir.write("in.las", ball(20).positions / 100 + [500_000, 4_000_000, 0])
    cloud = o3d_nir.read("in.las")
    part = o3d_nir.decode(o3d_nir.encode(cloud, **TILED), box=[(0, 0), (500_000.105, 5e6)])
    assert len(part) and part == cloud.take(cloud.positions[:, 0] <= 500_000.105)


def test_a_box_says_when_it_must_read_everything(cli):
    points = np.tile(np.linspace((0, 0, 0), (1, 0.9, 0.8), 1000), (4, 1))
    Path("a.nir").write_bytes(o3d_nir.encode(points, **TILED))
    assert "whole stream" in cli("decode a.nir part.npy --box 0,0,0,0.5,0.5,0.5 --workers 1").out
    assert np.array_equal(np.load("part.npy"), points[(points <= 0.5).all(axis=1)])
    assert "no levels" in cli("decode a.nir coarse.ply --level 1", 1).err
    for arguments in ("--box 1,2,3", "--box 1,1,0,0", "--box a,b,c,d", "--level -1", "--level 1 --fields t"):
        assert arguments.split()[0] in cli(f"decode a.nir b.ply {arguments}", 2).err


@pytest.mark.parametrize(
    ("options", "level"), [({}, 1), ({}, 3), ({"quality": 7}, 2), ({"quality": 3}, 3)], ids=str
)
def test_a_level_is_a_coarse_view_of_the_same_shape_and_colour(ball, options, level):
    cloud = ball(40)
    rgb = 3 * cloud.positions + np.random.default_rng(0).integers(0, 4, (len(cloud), 3))
    cloud = cloud.with_fields(dict(zip(("red", "green", "blue"), rgb.astype("u1").T, strict=True)))
    data = o3d_nir.encode(cloud, tile_rows=12_000, **options, **FAST)
    for fields in (None, ["red", "green", "blue"]):
        coarse = o3d_nir.decode(data, level=level, fields=fields)
        assert list(coarse.fields) == ["x", "y", "z", *(fields or ())]
        assert len(coarse) < 2 * len(cloud) / 4**level
        assert o3d_nir.compare(cloud, coarse, d2=False).max_error <= 1.5 * 2**level
    assert np.abs(coarse.colors - 3 * coarse.positions).mean() < 2**level + 4
    assert len(o3d_nir.decode(data, level=20)) == 2


def test_a_preview_has_at_most_the_rows_asked_for(ball):
    cloud = ball(30)
    o3d_nir.write("in.ply", cloud)
    Path("a.nir").write_bytes(o3d_nir.encode(cloud, **FAST))
    assert [len(o3d_nir.preview("in.ply", rows)) for rows in (1, 2, 3, 500)] == [1, 2, 3, 500]
    for path in ("in.ply", "a.nir"):
        assert o3d_nir.preview(path) == cloud
        for rows in (500, 6000):
            coarse = o3d_nir.preview(path, rows)
            assert rows / 4 < len(coarse) <= rows
            assert o3d_nir.compare(cloud, coarse, d2=False).mean_error < 4
