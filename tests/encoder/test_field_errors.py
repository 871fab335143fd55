from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import o3d_nir
from o3d_nir.batch.manifest import digest_of_settings
from o3d_nir.bitstream.container import Stream
from o3d_nir.bitstream.field_errors import FieldErrors
from o3d_nir.cloud import CHANNELS
from o3d_nir.config import load_options
from o3d_nir.encoder import hint
from o3d_nir.encoder.options import Options
from o3d_nir.errors import InputError, StreamError, UsageError
from o3d_nir.formats.table import Table

BOUNDS = {"intensity": 3, "heat_*": 0.05}


def fast(cloud, **options):
    return o3d_nir.encode(cloud, effort="fast", **options)


@pytest.fixture(scope="module")
def cloud(ball):
    shell, rng = ball(9), np.random.default_rng(0)
    rows = len(shell)
    heat = rng.normal(0, 1, (2, rows)).astype("f4")
    heat[0, :3] = np.nan, np.inf, -np.inf
    intensity = rng.integers(0, 256, rows, np.uint8)
    return shell.with_fields(
        {"intensity": intensity, "heat_0": heat[0], "heat_1": heat[1], "label": np.arange(rows, dtype="u2")}
    )


@pytest.fixture
def file(cloud, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    o3d_nir.write("a.ply", cloud)


def worst(cloud, decoded, name):
    """The labels number the rows."""
    before, after = cloud[name][decoded["label"]].astype(float), decoded[name].astype(float)
    finite = np.isfinite(before)
    assert np.array_equal(before[~finite], after[~finite], equal_nan=True)
    return np.abs(before[finite] - after[finite]).max()


@pytest.mark.usefixtures("file")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"any_order": True},
        {"max_error": 2},
        {"quality": 4},
        {"voxel_size": 2},
        {"bpp": 16},
        {"tile_rows": 1000},
        {"tile_rows": 1000, "any_order": True},
    ],
    ids=str,
)
def test_the_bounds_hold_beside_other_options_and_verify_agrees(cloud, options):
    summary = o3d_nir.encode_file("a.ply", "a.nir", effort="fast", workers=1, field_error=BOUNDS, **options)
    decoded, info = o3d_nir.decode("a.nir"), o3d_nir.info("a.nir")
    assert info.field_error == summary.field_error == {"intensity": 3, "heat_0": 0.05, "heat_1": 0.05}
    assert all(0.9 * e < worst(cloud, decoded, name) <= e for name, e in info.field_error.items())
    assert ("values" in info.losses, info.sha256) == (True, None)
    assert summary.bits_per_point <= options.get("bpp", np.inf)
    assert o3d_nir.verify("a.nir", "a.ply", workers=1).lossy == 1


@pytest.mark.parametrize("options", [{}, {"quality": 5}, {"color_quality": 1}, {"bpp": 12}], ids=str)
def test_a_bound_on_colour_beats_any_quality(cloud, options):
    cloud = cloud.select([*CHANNELS, "label"])
    data = fast(cloud, field_error=dict.fromkeys(CHANNELS, 2), **options)
    assert [worst(cloud, o3d_nir.decode(data), name) for name in CHANNELS] == [2, 2, 2]
    assert len(data) < min(len(fast(cloud)), options.get("bpp", np.inf) * len(cloud) / 8)


def test_the_least_matching_bound_wins_and_globs_pass_over_positions(cloud):
    decoded = o3d_nir.decode(fast(cloud, field_error={"*": 9, "label": 0, "heat_1": 0.5}))
    assert decoded.select(["label"]) == cloud.select(["label"])
    assert worst(cloud, decoded, "heat_1") <= 0.5 < worst(cloud, decoded, "heat_0")


@pytest.mark.parametrize("errors", [{"x": 1}, {"a": -1}, {"a": np.nan}, {"a": "1"}, ["a=1"], {1: 1}], ids=str)
def test_a_bad_bound_is_refused(errors):
    with pytest.raises(UsageError, match=r"field.error"):
        Options(field_error=errors)


def test_a_name_that_matches_nothing_is_refused(cloud):
    with pytest.raises(InputError, match="no field matches intensty"):
        fast(cloud, field_error={"intensty": 1})


def test_configs_take_bounds_and_equal_requests_are_equal_settings(tmp_path):
    (tmp_path / "c.yml").write_text("pipeline:\n  field_error: {intensity: 3, 'heat_*': 0.05}\n")
    configured = load_options(tmp_path / "c.yml")
    assert digest_of_settings(configured) == digest_of_settings(Options(field_error=BOUNDS))
    assert digest_of_settings(Options(field_error={})) == digest_of_settings(Options())


@pytest.mark.usefixtures("file")
@pytest.mark.parametrize("order", ["", "--any-order"])
def test_the_commands_show_the_bounds_and_find_one_value_beyond_them(cloud, cli, order):
    given = "--field-error intensity=3 --field-error 'heat_*=0.05'"
    assert "0.05 in heat_0, heat_1" in cli(f"encode a.ply a.nir --effort fast {given} {order}").out
    assert "3 in intensity" in cli("info a.nir").out
    assert "by up to 3, within 3" in cli("compare a.ply a.nir").out
    o3d_nir.write(
        "b.ply", cloud.with_fields({"heat_1": cloud["heat_1"] + np.float32(0.2) * (cloud["label"] == 9)})
    )
    assert "beyond 0.05" in cli("compare b.ply a.nir", 1).out
    assert not o3d_nir.verify("a.nir", "b.ply", workers=1)
    assert "NAME=E" in cli("encode a.ply c.nir --field-error intensity", 2).err


def test_a_folder_keeps_exact_streams_unless_forced_and_its_clouds_may_lack_the_field(cloud, tmp_path):
    (source := tmp_path / "in").mkdir()
    o3d_nir.write(source / "a.ply", cloud)

    def encode(**options):
        return o3d_nir.encode_folder(source, tmp_path / "out", effort="fast", workers=1, **options)

    assert encode().coded == 1
    with pytest.raises(InputError, match="--force"):
        encode(field_error=BOUNDS)
    o3d_nir.write(source / "b.ply", cloud.select(["intensity"]))
    assert encode(field_error=BOUNDS, force=True).notes[-1] == "b.ply: no field matches heat_*."
    assert o3d_nir.info(tmp_path / "out/b.ply.nir").field_error == {"intensity": 3}
    assert o3d_nir.verify(tmp_path / "out", source, workers=1).lossy == 2


def test_a_damaged_bound_is_refused(cloud):
    stream = Stream.from_bytes(fast(cloud.take(slice(9))))
    section = FieldErrors({"intensity": -1.0}).to_section(list(cloud.fields))
    for damaged in (section, replace(section, shared=b"\0\1")):
        with pytest.raises(StreamError, match="damaged"):
            o3d_nir.info(stream.with_section(damaged).to_bytes())


@pytest.mark.parametrize(("quality", "degrees"), [(1, 8), (5, 2), (9, 0.5)])
def test_normals_follow_the_quality_and_other_fields_stay_exact(cloud, quality, degrees):
    normals = np.random.default_rng(3).normal(size=(len(cloud), 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    cloud = cloud.with_fields(dict(zip(("nx", "ny", "nz"), normals.T.astype("f4"), strict=True)))
    decoded = o3d_nir.decode(fast(cloud, quality=quality))
    turned = decoded.stack(("nx", "ny", "nz")).astype(float)
    sines = np.linalg.norm(np.cross(turned, normals[decoded["label"]]), axis=1) / np.linalg.norm(
        turned, axis=1
    )
    assert degrees / 2 < np.degrees(np.arcsin(sines.max())) <= degrees
    assert worst(cloud, decoded, "heat_1") == worst(cloud, decoded, "intensity") == 0


@pytest.mark.parametrize("tile_rows", [None, 1000])
@pytest.mark.parametrize("length", [1, 3])
def test_unit_normals_stay_unit_and_others_keep_their_length(cloud, tmp_path, length, tile_rows):
    names, normals = ("nx", "ny", "nz"), np.random.default_rng(3).normal(size=(len(cloud), 3))
    normals *= length / np.linalg.norm(normals, axis=1, keepdims=True)
    normals[:3] = 0
    o3d_nir.write(path := tmp_path / "a.ply", cloud.with_fields(dict(zip(names, normals.T, strict=True))))
    o3d_nir.encode_file(path, tmp_path / "a.nir", quality=8, effort="fast", tile_rows=tile_rows, workers=1)
    decoded = o3d_nir.decode(tmp_path / "a.nir")
    lengths = np.linalg.norm(decoded.stack(names), axis=1)
    assert lengths == pytest.approx(length * (decoded["label"] >= 3), rel=1e-9 if length == 1 else 0.013)
    assert o3d_nir.verify(tmp_path / "a.nir", path, workers=1)


def test_the_summary_says_what_a_bound_would_save_on_fine_floats(tmp_path, monkeypatch):
    monkeypatch.setattr(hint, "_LEAST_FAST_ROWS", 0)
    y, x = np.indices((70, 70)).reshape(2, -1) / 20
    noise = np.random.default_rng(4).normal(0, 0.002, (3, len(x)))
    fine = o3d_nir.Cloud(
        dict(zip("xyz", (noise + np.array([x, y, np.sin(x + y)])).astype("f4"), strict=True))
    )
    o3d_nir.write(path := Path(tmp_path, "a.ply"), fine)
    summary = o3d_nir.encode_file(path, tmp_path / "a.nir", effort="fast", workers=1)
    *_, limit, _, _, _, _, _, gain, _, _ = summary.notes[-1].split()
    assert float(limit) == 0.005
    assert float(gain) == pytest.approx(summary.bytes / len(fast(fine, max_error=0.005)), rel=0.2)
    coarse = fine.with_fields({axis: fine[axis].round(2) for axis in "xyz"})
    assert not hint.precision_note(
        Table.of(coarse), lambda: coarse, summary.bytes, (), Options(effort="fast")
    )
