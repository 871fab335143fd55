from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("o3d_nir.batch.folders.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture(scope="session")
def scan():
    """Makes (n, 4) float32 rings of a lidar in a wavy room, on KITTI's millimetre grid."""

    def make(seed, rings=8, steps=150):
        rng = np.random.default_rng(seed)
        up, around = np.meshgrid(np.linspace(-0.3, 0, rings), np.linspace(-3, 3, steps), indexing="ij")
        far = 9 + 2 * np.sin(3 * around + seed) + rng.normal(0, 0.01, up.shape)
        columns = [far * np.cos(around), far * np.sin(around), far * up, rng.integers(0, 99, up.shape) / 100]
        return np.stack(columns, axis=-1).reshape(-1, 4).round(3).astype("<f4")

    return make


@pytest.fixture(scope="session")
def plant():
    """Writes a tree of files, given as text, bytes or arrays."""

    def write(root, files):
        for name, content in files.items():
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else bytes(content))

    return write


@pytest.fixture(scope="session")
def contents():
    """What `diff -r` compares: every name under a folder, with each file's bytes."""

    def read(root):
        paths = sorted(Path(root).rglob("*"))
        return {path.relative_to(root).as_posix(): path.is_file() and path.read_bytes() for path in paths}

    return read
