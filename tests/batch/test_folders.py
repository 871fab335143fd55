import io
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from filelock import FileLock

import o3d_nir
from o3d_nir.batch.survey import is_cloud
from o3d_nir.cli import main
from o3d_nir.errors import InputError

QUICK = {"effort": "fast", "workers": 1}
CALIB = "".join(f"P{i}: {' '.join(['7.070493e+02'] * 12)}\n" for i in range(4))


def table(columns, rows=100, header=""):
    text = io.StringIO()
    np.savetxt(
        text, np.random.default_rng(0).normal(size=(rows, columns)), "%.6e", header=header, comments=""
    )
    return text.getvalue()


def counts(summary):
    return summary.coded, summary.copied, summary.up_to_date, len(summary.failures)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def scans(plant, scan):
    plant("in", {"a.bin": scan(0), "more/b.bin": scan(1), "notes.md": "two scans"})


def test_a_kitti_tree_comes_back_identical(cli, plant, scan, contents):
    for i in range(3):
        frame = {
            f"training/velodyne/{i:06}.bin": scan(i),
            f"training/calib/{i:06}.txt": CALIB,
            f"training/label_2/{i:06}.txt": "Car 0 0 -1.58 587 173 614 200 1.65 1.67 3.64 0 1 46 2\n",
            f"training/planes/{i:06}.txt": "# Plane\nWidth 4\nHeight 1\n-7.0e-03 -9.9e-01 -1.9e-02 1.6e+00\n",
            f"training/image_2/{i:06}.png": b"\x89PNG" + bytes(range(i, 200)),
        }
        plant("kitti", frame)
    plant("kitti", {"ImageSets/train.txt": "000000\n000001\n", "training/velodyne/._000000.bin": "junk"})
    Path("kitti/testing/velodyne").mkdir(parents=True)
    assert "3 encoded, 14 copied" in cli("encode kitti archive --effort fast --workers 2").out
    cli("decode archive back --workers 1")
    assert contents("back") == contents("kitti")
    assert Path("archive/training/velodyne/000002.bin.nir").read_bytes() == o3d_nir.encode(
        "kitti/training/velodyne/000002.bin", effort="fast"
    )


def test_real_kitti_frames_come_back_identical(shared, contents):
    frames = [path.stem for path in sorted((shared / "data/kitti/training/velodyne").iterdir())[2:]]
    shutil.copytree(
        shared / "data/kitti", "kitti", ignore=shutil.ignore_patterns(*(f"{f}.*" for f in frames))
    )
    assert o3d_nir.encode_folder("kitti", "archive", **QUICK).coded == 2
    assert not o3d_nir.decode_folder("archive", "back", workers=1).failures
    assert contents("back") == contents("kitti")


def test_a_semantic_kitti_tree_comes_back_identical(plant, scan, contents):
    files = {"poses.txt": table(12), "times.txt": table(1), "calib.txt": CALIB, "labels/000009.label": "none"}
    for i in range(2):
        files[f"velodyne/{i:06}.bin"] = scan(i)
        files[f"labels/{i:06}.label"] = (scan(i)[:, 0] > 0).astype("<u4") * (40 + (7 << 16))
        files |= {f"voxels/{i:06}.bin": bytes(4096), f"voxels/{i:06}.label": bytes(65536)}
    plant("tree/sequences/00", files)
    plant("tree", {"sequences/11/velodyne/000000.bin": scan(5), "poses/00.txt": table(12)})
    assert counts(o3d_nir.encode_folder("tree", "archive", **QUICK)) == (3, 9, 0, 0)
    assert counts(o3d_nir.decode_folder("archive", "back", workers=1)) == (3, 9, 0, 0)
    assert contents("back") == contents("tree")

    o3d_nir.encode_folder("tree/sequences/00/velodyne", "alone", **QUICK)
    o3d_nir.decode_folder("alone", "velodyne", workers=1)
    assert contents("velodyne") == contents("tree/sequences/00/velodyne")

    o3d_nir.encode_folder("tree", "lossy", voxel_size=0.5, **QUICK)
    o3d_nir.decode_folder("lossy", "thinned", workers=1)
    thinned = o3d_nir.read("thinned/sequences/00/velodyne/000001.bin")
    assert len(thinned) < len(scan(1))
    assert np.array_equal(
        thinned["label"][np.abs(thinned["x"]) > 1] > 0, thinned["x"][np.abs(thinned["x"]) > 1] > 0
    )
    assert Path("thinned/poses/00.txt").read_text() == table(12)


def test_each_file_gets_its_format_back(ball, contents):
    Path("in").mkdir()
    for name in ("a.ply", "a.PCD", "a.laz", "a.las", "a.txt", "a.csv", "a.npy", "\udce9.xyz"):
        o3d_nir.write(f"in/{name}", ball(4))
    Path("in/earlier.ply.nir").write_bytes(o3d_nir.encode(ball(4), effort="fast"))
    assert counts(o3d_nir.encode_folder("in", "archive", **QUICK)) == (8, 1, 0, 0)
    Path("archive/by hand.nir").write_bytes(o3d_nir.encode("in/a.PCD", effort="fast"))
    o3d_nir.decode_folder("archive", "back", workers=1)
    assert contents("back") == contents("in") | {"by hand.pcd": Path("in/a.PCD").read_bytes()}


def test_a_mesh_is_copied_unless_its_points_are_asked_for(plant, contents):
    vertex = "element vertex 3\nproperty float x\nproperty float y\nproperty float z\n"
    face = "element face 1\nproperty list uchar int vertex_indices\n"
    plant("in", {"a.ply": f"ply\nformat ascii 1.0\n{vertex}{face}end_header\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"})
    assert "a.ply" in o3d_nir.encode_folder("in", "out", **QUICK).notes[0]
    assert contents("out")["a.ply"] == contents("in")["a.ply"]
    with pytest.raises(InputError, match="--force"):
        o3d_nir.encode_folder("in", "out", points_only=True, **QUICK)
    assert o3d_nir.encode_folder("in", "out", points_only=True, force=True, **QUICK).coded == 1
    assert not Path("out/a.ply").exists()


def test_labels_that_came_before_their_scan_are_kept_once(plant, scan, contents):
    for files in ({"labels/0.label": bytes(4 * len(scan(0)))}, {"velodyne/0.bin": scan(0)}):
        plant("in", files)
        o3d_nir.encode_folder("in", "out", **QUICK)
    assert counts(o3d_nir.decode_folder("out", "back", workers=1)) == (1, 0, 0, 0)
    assert contents("back") == contents("in")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("station.txt", table(7), True),
        ("labeled.csv", table(14, header="x y z a b c d e f g h i j k"), True),
        ("00.txt", table(12), False),
        ("matrix.txt", table(4, 4), False),
        ("Camera_Poses.txt", table(3), False),
        ("run.txt", "1.5 2 3 4 0.6 0 0 0.8\n" * 100, False),
        ("objects.csv", "x,y,z,kind\n" + "1,2,3,car\n" * 100, False),
        ("empty.txt", "", False),
    ],
    ids=lambda value: str(value)[:16],
)
def test_text_is_a_cloud_only_if_it_looks_like_one(name, text, expected):
    Path(name).write_text(text)
    assert is_cloud(Path(name)) == expected


@pytest.mark.usefixtures("scans")
def test_bad_files_are_reported_and_stop_no_other(plant, capsys):
    plant("in", {"cut.bin": bytes(30), "more/bad.ply": "ply\nformat"})
    Path("in/nowhere").symlink_to("missing")
    Path("in/more/circle").symlink_to("..")
    assert main(["encode", "in", "out", "--effort", "fast", "--workers", "1", "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["coded"] == 2
    assert json.loads(printed.out)["copied"] == 3
    for name in ("cut.bin", "bad.ply"):
        assert sum(name in note for note in json.loads(printed.out)["notes"]) == 1
    for name in ("nowhere", "circle"):
        assert sum(name in line for line in printed.err.splitlines()) == 1
    assert o3d_nir.encode_folder("in", "out", copy=["cut.*", "more/*.ply"], **QUICK).copied == 2

    Path("out/a.bin.nir").write_bytes(Path("out/a.bin.nir").read_bytes()[:-1])
    assert main(["decode", "out", "back", "--workers", "1"]) == 1
    assert "a.bin.nir" in capsys.readouterr().err
    assert Path("back/more/b.bin").exists() and not Path("back/a.bin").exists()


@pytest.mark.usefixtures("scans")
@pytest.mark.parametrize(
    ("extra", "arguments", "status", "cause"),
    [
        ({"in/a.bin.nir": "x"}, "encode in out", 1, "a.bin and a.bin.nir would both become"),
        ({"in/a.bin.nir/x": "x"}, "encode in out", 1, "would both become"),
        ({"in/a.bin.nir": "x"}, "decode in out", 1, "would both become"),
        ({"out/notes.md": "mine"}, "encode in out", 1, "--force"),
        ({"out": "a file"}, "encode in out --force", 1, "it is a file"),
        ({}, "encode missing out", 1, "no such folder"),
        ({}, "encode in in/out", 2, "overlap"),
        ({}, "decode in/more in --force", 2, "overlap"),
        ({}, "encode in out --workers 0", 2, "--workers"),
        ({}, "encode in out --workers 2 --scheduler any", 2, "cannot be combined"),
        ({}, "encode in out --scheduler ''", 2, "address"),
    ],
)
def test_what_is_refused_writes_nothing(cli, plant, contents, extra, arguments, status, cause):
    plant(".", extra)
    before = contents(".")
    assert cause in cli(arguments, status).err
    assert contents(".") == before


@pytest.mark.usefixtures("scans")
def test_a_second_run_redoes_only_what_changed(plant, scan, contents):
    def run(**options):
        return counts(o3d_nir.encode_folder("in", "out", **QUICK, **options))

    assert run() == (2, 1, 0, 0)
    os.utime("in/a.bin")
    assert run() == (0, 0, 3, 0)
    before = Path("in/a.bin").stat()
    plant("in", {"a.bin": scan(2)})
    os.utime("in/a.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run() == (1, 0, 2, 0)
    plant(".", {"in/a.label": bytes(4 * len(scan(2))), "out/more/b.bin.nir": "damaged"})
    assert run() == (2, 0, 1, 0)
    assert counts(o3d_nir.decode_folder("out", "back", workers=1)) == (2, 1, 0, 0)
    Path("in/a.label").unlink()
    assert run(force=True) == (1, 0, 2, 0)
    assert counts(o3d_nir.decode_folder("out", "back", workers=1)) == (1, 0, 2, 0)
    assert contents("back") == contents("in")
    assert run(max_error=1, force=True) == (2, 0, 1, 0)
    assert run(max_error=1.0) == (0, 0, 3, 0)


@pytest.mark.usefixtures("scans")
def test_only_force_replaces_what_a_user_changed_or_another_folder_gave(plant, scan):
    o3d_nir.encode_folder("in", "out", **QUICK)
    o3d_nir.decode_folder("out", "back", workers=1)
    plant(".", {"back/notes.md": "edited", "other/a.bin": scan(9)})
    with pytest.raises(o3d_nir.InputError, match="--force"):
        o3d_nir.decode_folder("out", "back", workers=1)
    with pytest.raises(o3d_nir.InputError, match="another folder"):
        o3d_nir.encode_folder("other", "out", **QUICK)
    assert counts(o3d_nir.decode_folder("out", "back", workers=1, force=True)) == (0, 1, 2, 0)
    with FileLock("out/.o3d-nir-work/lock"), pytest.raises(o3d_nir.InputError, match="another run"):
        o3d_nir.encode_folder("in", "out", **QUICK)


def test_a_killed_run_leaves_no_worker_and_is_resumed(plant, scan, contents):
    plant("in", {f"{i:03}.bin": scan(i) for i in range(60)})
    command = [sys.executable, "-m", "o3d_nir", "encode", "in", "out", "--effort", "fast", "--workers", "2"]
    with subprocess.Popen(command) as run:
        while len(list(Path("out").glob("*.nir"))) < 3 and run.poll() is None:
            time.sleep(0.002)
        workers = psutil.Process(run.pid).children()
        run.kill()
    assert len(workers) >= 2
    patience = time.monotonic() + 120
    finished = len(list(Path("out").glob("*.nir")))
    while any(map(is_alive, workers)) and time.monotonic() < patience:
        time.sleep(0.05)
    assert not any(map(is_alive, workers))
    assert 3 <= finished < 60
    assert counts(o3d_nir.encode_folder("in", "out", **QUICK)) == (60 - finished, 0, finished, 0)
    o3d_nir.encode_folder("in", "unbroken", **QUICK)
    assert contents("out") == contents("unbroken")


@pytest.mark.usefixtures("scans")
def test_an_interrupted_archive_says_so_until_it_is_finished():
    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        o3d_nir.encode_folder("in", "out", progress=interrupt, **QUICK)
    assert "not finished" in o3d_nir.decode_folder("out", "back", workers=1).failures[0]
    assert o3d_nir.encode_folder("in", "out", **QUICK).up_to_date == 1
    assert not o3d_nir.decode_folder("out", "back", workers=1).failures


def test_a_folder_gets_one_grid_and_keeps_it(ball):
    def save(name, size):
        o3d_nir.write(f"in/{name}.ply", ball(9).positions * size + np.random.default_rng(0).random(3))

    Path("in").mkdir()
    for name, size in (("a", 0.11), ("b", 0.17), ("c", 0.23)):
        save(name, size)
    alone = {
        o3d_nir.info(o3d_nir.encode(path, quality=5, effort="fast")).grid for path in Path("in").iterdir()
    }
    o3d_nir.encode_folder("in", "out", quality=5, **QUICK)
    save("d", 0.07)
    save("in other units", 0.00017)
    again = o3d_nir.encode_folder("in", "out", quality=5, **QUICK)
    assert len(alone) == 3
    assert len({o3d_nir.info(path).grid for path in Path("out").glob("*.nir")}) == 1
    assert counts(again) == (1, 1, 3, 1)
    assert "too coarse" in again.failures[0]


@pytest.mark.usefixtures("scans")
def test_a_folder_has_one_bar_and_a_huge_file_the_same_bytes(monkeypatch):
    steps = []
    monkeypatch.setattr("o3d_nir.batch.survey._HUGE_BYTES", 100)
    o3d_nir.encode_folder("in", "out", tile_rows=1000, progress=lambda *step: steps.append(step), **QUICK)
    stages, done, totals = zip(*steps, strict=True)
    assert len(set(stages)) == len(set(totals)) == 1
    assert list(done) == sorted(done) and done[-1] == totals[0]
    assert Path("out/a.bin.nir").read_bytes() == o3d_nir.encode("in/a.bin", tile_rows=1000, effort="fast")
