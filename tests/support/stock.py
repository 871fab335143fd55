"""Tiny datasets in the layouts of Open3D-ML's own loaders. A pytest plugin, for their fixtures."""

from pathlib import Path

import numpy as np
import pytest

_P = "700 0 600 45 0 700 180 0 0 0 1 0"
_CALIB = (
    "".join(f"P{index}: {_P}\n" for index in range(4))
    + "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.08 1 0 0 -0.27\n"
)


def _put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content.tobytes())


def _sweep(seed, rows=1200):
    """Four rings on a millimetre grid, with intensity."""
    rng, turn = np.random.default_rng(seed), np.linspace(0, 8 * np.pi, rows)
    reach = 8 + 2 * np.sin(3 * turn + seed) + rng.normal(0, 0.02, rows)
    xyz = np.stack([reach * np.cos(turn), reach * np.sin(turn), -0.4 * (turn // (2 * np.pi))], axis=1)
    return np.column_stack([xyz.round(3), rng.integers(0, 100, rows) / 100]).astype("<f4")


@pytest.fixture
def kitti(workspace):
    for seed, frame in enumerate(("training/000001", "training/004000", "testing/000001")):
        part, name = frame.split("/")
        _put(Path("kitti", part, "velodyne", f"{name}.bin"), _sweep(seed))
        _put(Path("kitti", part, "calib", f"{name}.txt"), _CALIB)
        if part == "training":
            box = f"Car 0.00 0 1.5 600 150 700 220 1.5 1.6 3.9 {seed} 1.7 9 0.1\n"
            _put(Path("kitti", part, "label_2", f"{name}.txt"), box)
    return "kitti"


@pytest.fixture
def semantickitti(workspace):
    """Sequence 00 is of the training split, 08 of validation, and 11 of the test, which has no labels."""
    for seed, frame in enumerate(("00/000000", "00/000001", "08/000000", "11/000000")):
        sequence, name = frame.split("/")
        folder, scan = Path("semantickitti/dataset/sequences", sequence), _sweep(seed)
        _put(folder / "velodyne" / f"{name}.bin", scan)
        if sequence != "11":
            _put(
                folder / "labels" / f"{name}.label", np.where(scan[:, 2] < -1, 40, 10 | 7 << 16).astype("<u4")
            )
    return "semantickitti"


@pytest.fixture
def semantic3d(workspace):
    """A scan each for training, validation and the test."""
    for seed, name in enumerate(("station1", "sg27_station2_intensity_rgb", "unlabelled")):
        scan, rng = _sweep(seed, 300), np.random.default_rng(seed)
        rows = np.column_stack([scan[:, :3], rng.integers(-2000, 2000, 300), rng.integers(0, 256, (300, 3))])
        Path("semantic3d").mkdir(exist_ok=True)
        np.savetxt(f"semantic3d/{name}.txt", rows, "%.3f %.3f %.3f %d %d %d %d")
        if name != "unlabelled":
            np.savetxt(f"semantic3d/{name}.labels", rng.integers(0, 9, 300), "%d")
    return "semantic3d"
