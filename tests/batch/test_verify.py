import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from originals import ORIGINALS, ROWS, WALK, las, saved

import o3d_nir
from o3d_nir.batch.manifest import NAME
from o3d_nir.errors import InputError

FAST = {"effort": "fast", "workers": 1}


@pytest.fixture
def archive(plant, scan):
    labels = np.arange(1200, dtype="<u4") % 7
    plant(
        "in",
        {
            "velodyne/0.bin": scan(0),
            "velodyne/1.bin": scan(1),
            "labels/0.label": labels,
            "calib.txt": "P0: 1 2\n",
        },
    )
    return o3d_nir.encode_folder("in", "archive", **FAST)


@pytest.mark.usefixtures("archive")
def test_a_whole_archive_verifies_and_nothing_is_written(cli, contents):
    before = contents(".")
    assert "3 byte for byte" in cli("verify archive in --workers 1").out
    assert o3d_nir.verify("archive", workers=1)
    assert contents(".") == before


def flip(path):
    data = bytearray(Path(path).read_bytes())
    data[-3] ^= 1
    Path(path).write_bytes(data)


HARMS = {
    "1.bin.nir is missing": lambda: os.remove("archive/velodyne/1.bin.nir"),  # noqa: PTH107
    "calib.txt is not the file": lambda: os.truncate("archive/calib.txt", 3),
    "0.bin.nir is not the file": lambda: shutil.copy(
        "archive/velodyne/1.bin.nir", "archive/velodyne/0.bin.nir"
    ),
    "1.bin.nir is not the file": lambda: flip("archive/velodyne/1.bin.nir"),
    f"{NAME} is damaged": lambda: Path("archive", NAME).write_text(
        "".join(Path("archive", NAME).read_text().splitlines(True)[:-1])
    ),
    "has not finished": lambda: Path("archive/.o3d-nir-work").mkdir(),
}


@pytest.mark.usefixtures("archive")
@pytest.mark.parametrize("harm", HARMS)
def test_verifying_and_decoding_name_each_harm(harm):
    HARMS[harm]()
    for result in (o3d_nir.verify("archive", workers=1), o3d_nir.decode_folder("archive", "out", workers=1)):
        (failure,) = result.failures
        assert harm in failure


@pytest.mark.usefixtures("archive")
@pytest.mark.parametrize(
    "name", ["velodyne/1.bin", "labels/0.label", "calib.txt", "new.txt", "labels/1.label"]
)
def test_an_original_that_the_archive_does_not_hold_fails(name):
    flip(f"in/{name}") if Path("in", name).exists() else Path("in", name).write_bytes(bytes(4800))
    (failure,) = o3d_nir.verify("archive", "in", workers=1).failures
    assert Path(name).stem in failure


@pytest.mark.usefixtures("archive")
def test_without_its_journal_only_the_originals_prove_an_archive():
    Path("archive", NAME).unlink()
    assert not o3d_nir.verify("archive", workers=1)
    assert o3d_nir.verify("archive", "in", workers=1)


@pytest.mark.parametrize("tiles", [{}, {"tile_rows": 1000}])
@pytest.mark.parametrize(
    "loss",
    [
        {"any_order": True},
        {"max_error": 0.2},
        {"quality": 5},
        {"color_quality": 5},
        {"voxel_size": 2},
        {"fields": ["kind"]},
    ],
)
def test_a_lossy_stream_is_held_to_the_losses_that_it_declares(ball, loss, tiles):
    cloud = ball()
    cloud = cloud.with_fields(
        {"kind": (cloud["z"] > 9).astype("u1"), "x": cloud["x"] + np.float32(0.01) * cloud["y"]}
    )
    o3d_nir.write("a.ply", cloud)
    o3d_nir.encode_file("a.ply", "a.nir", **FAST, **loss, **tiles)
    assert o3d_nir.verify("a.nir", "a.ply", workers=1).failures == ()
    for name, by in (("z", 40), ("kind", 2)):
        o3d_nir.write("other.ply", cloud.with_fields({name: cloud[name] + by}), force=True)
        assert not o3d_nir.verify("a.nir", "other.ply", workers=1)


def test_an_archive_of_the_first_release_verifies_and_is_up_to_date(contents):
    shutil.copytree(Path(__file__).parents[1] / "golden/archive", "archive")
    assert o3d_nir.decode_folder("archive", "out", workers=1).failures == ()
    verified = o3d_nir.verify("archive", "out", workers=1)
    assert (verified.exact_files, verified.exact_tables, verified.failures) == (1, 2, ())
    assert o3d_nir.encode_folder("out", "archive", **FAST).up_to_date == 3
    Path("archive/a.xyz.nir").unlink()
    assert not o3d_nir.verify("archive", workers=1)


def test_what_cannot_be_read_is_copied_and_named(plant, contents):
    plant(
        "in", {"cut.ply": ORIGINALS["big.ply"][:-99], "velodyne/0.bin": bytes(48), "labels/0.label": bytes(8)}
    )
    summary = o3d_nir.encode_folder("in", "archive", **FAST)
    assert (summary.copied, summary.failures) == (2, ())
    assert ["cut.ply" in note for note in summary.notes] == [True, False]
    assert o3d_nir.encode_folder("in", "archive", **FAST).up_to_date == 2
    assert o3d_nir.verify("archive", "in", workers=1)
    o3d_nir.decode_folder("archive", "out", workers=1)
    assert contents("out") == contents("in")


def test_modes_and_times_come_back_and_nothing_is_more_readable(plant, scan):
    modes = {"own/0.bin": 0o644, "own/0.label": 0o600, "run.sh": 0o755, "a.bin": 0o440, "own": 0o700}
    plant("in", {"own/0.bin": scan(0), "own/0.label": bytes(4800), "run.sh": "", "a.bin": scan(1)})
    o3d_nir.encode_folder("in", "archive", **FAST)
    for number, (name, mode) in enumerate(modes.items()):
        Path("in", name).chmod(mode)
        os.utime(Path("in", name), ns=(0, 10**18 + number))
    assert o3d_nir.encode_folder("in", "archive", **FAST).up_to_date == 3
    assert [Path("archive", name).stat().st_mode & 0o77 for name in ("own", "own/0.bin.nir", NAME)] == [
        0,
        0,
        0,
    ]
    shutil.copytree("archive", "moved", copy_function=shutil.copyfile)
    o3d_nir.decode_folder("moved", "out", workers=1)
    found = [
        (Path("out", name).stat().st_mode & 0o777, Path("out", name).stat().st_mtime_ns) for name in modes
    ]
    assert found == [(mode, 10**18 + number) for number, mode in enumerate(modes.values())]
    o3d_nir.encode_file("in/a.bin", "alone.nir", **FAST)
    assert Path("alone.nir").stat().st_mode & 0o7 == 0


@pytest.mark.usefixtures("archive")
def test_only_force_replaces_exact_streams_by_lossy_ones(contents):
    before = contents("archive")
    with pytest.raises(InputError, match=r"is exact.*--force"):
        o3d_nir.encode_folder("in", "archive", max_error=0.1, **FAST)
    assert contents("archive") == before
    assert o3d_nir.encode_folder("in", "archive", max_error=0.1, force=True, **FAST).replaced == 2
    assert o3d_nir.encode_folder("in", "archive", **FAST).replaced == 2


@pytest.mark.parametrize("layout", ["{}.npy", "{}/room.npy"])
def test_parallel_arrays_stay_row_for_row(plant, contents, layout):
    arrays = {
        "coord": WALK,
        "normal": WALK / np.linalg.norm(WALK, axis=1)[:, None],
        "segment": np.arange(ROWS),
    }
    plant("in", {layout.format(name): saved(values) for name, values in arrays.items()})
    assert "other files follow" in o3d_nir.encode_folder("in", "archive", quality=5, **FAST).notes[0]
    o3d_nir.decode_folder("archive", "out", workers=1)
    assert contents("out") == contents("in")


def test_a_box_of_an_archive_merges_into_one_file(plant, cli):
    plant("in", {f"{offset}.laz": las(True, offset=offset) for offset in (0, 5, 900)})
    o3d_nir.encode_folder("in", "archive", **FAST)
    assert "2 of 3 streams" in cli("decode archive cut.laz --box -3,-9,9,9 --workers 1").out
    positions = np.concatenate([WALK, WALK + 5])
    inside = ((positions[:, :2] >= (-3, -9)) & (positions[:, :2] <= 9)).all(axis=1)
    np.testing.assert_allclose(o3d_nir.read("cut.laz").positions, positions[inside], rtol=0, atol=1e-9)
    listed = json.loads(cli("info archive --json").out)
    np.testing.assert_allclose(
        listed["archive/900.laz.nir"]["bounds"], [WALK.min(0) + 900, WALK.max(0) + 900]
    )
    assert cli("info archive/0.laz.nir archive/5.laz.nir").out.count("0.001,0.001,0.001") == 2


def test_compare_covers_fields_and_order(cli):
    Path("a.las").write_bytes(las())
    cloud = o3d_nir.read("a.las")
    assert o3d_nir.compare(cloud, cloud).exact
    shuffled = o3d_nir.compare(cloud, cloud.take(np.random.default_rng(0).permutation(ROWS)))
    assert (shuffled.exact, shuffled.same_order, shuffled.fields) == (False, False, {})
    o3d_nir.write("b.las", cloud.with_fields({"classification": cloud["classification"] * 0}))
    assert vars(o3d_nir.compare("a.las", "b.las").fields["classification"]) == {
        "bound": None,
        "rows": np.count_nonzero(cloud["classification"]),
        "worst": 8,
    }
    assert "exact" not in cli("compare a.las b.las").out
    assert o3d_nir.compare(cloud, cloud.select(["gps_time"])).missing_fields[0] == "intensity"


def test_the_largest_table_in_memory_can_be_set(ball, monkeypatch):
    data = o3d_nir.encode(ball(), **FAST)
    monkeypatch.setenv("O3D_NIR_MEMORY_GIB", "1e-6")
    with pytest.raises(o3d_nir.StreamError, match="O3D_NIR_MEMORY_GIB"):
        o3d_nir.decode(data)
