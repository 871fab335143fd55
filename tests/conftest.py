import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import o3d_nir
from o3d_nir.cli import main
from o3d_nir.demo.sample import knot

pytest_plugins = ["manual", "stock"]


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not (path / "data").is_dir():
        pytest.skip("../shared is absent")
    return path


@pytest.fixture(scope="session")
def pytorch3d_prefix():
    """conda-forge's environment with PyTorch3D, which `make test` creates."""
    prefix = Path(sys.prefix, "pytorch3d")
    if not (prefix / ".installed").exists():
        pytest.skip("PyTorch3D's environment is absent; `make test` creates it where there is micromamba")
    return prefix


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A current folder with a small coloured scan.ply, and a folder `scans` with two more."""
    monkeypatch.chdir(tmp_path)
    cloud = knot(48)
    o3d_nir.write("scan.ply", cloud.take(cloud["x"] < 16))
    Path("scans").mkdir()
    o3d_nir.write("scans/a.ply", cloud.take(cloud["x"] > 36))
    o3d_nir.write("scans/b.ply", cloud.take(cloud["y"] < 8))
    return tmp_path


@pytest.fixture
def cli(capsys):
    """Runs `o3d-nir ARGUMENTS` in this process, checks its exit status, and returns its out and err."""

    def run(arguments, status=0):
        capsys.readouterr()
        returned = main(shlex.split(arguments))
        printed = capsys.readouterr()
        assert returned == status, printed.err
        if status:
            assert len([line for line in printed.err.splitlines() if "compiling" not in line]) == 1
        return printed

    return run


@pytest.fixture(scope="session")
def ball():
    """Makes a coloured spherical shell of about 12 radius² voxels, sorted by x, y, z."""

    def make(radius=14, dtype="f4"):
        grid = np.indices((2 * radius + 3,) * 3).reshape(3, -1).T
        voxels = grid[np.abs(np.linalg.norm(grid - radius - 1.3, axis=1) - radius) < 0.55]
        noise = np.random.default_rng(radius).normal(0, 3, voxels.shape)
        rgb = (128 + 90 * np.sin(voxels[:, [1, 2, 0]] / [3, 5, 7]) + noise).astype(np.uint8)
        positions = dict(zip("xyz", voxels.T.astype(dtype), strict=True))
        return o3d_nir.Cloud(positions | dict(zip(("red", "green", "blue"), rgb.T, strict=True)))

    return make
