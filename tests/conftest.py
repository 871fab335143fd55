import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import o3d_nir
from o3d_nir.cli import main
from o3d_nir.demo import knot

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


@pytest.fixture(scope="session")
def lidar():
    """Makes a raw spinning lidar's scan of a yard with pillars, ring by ring, with some returns missing."""

    def make(rings=8, counts=1000, clockwise=False, dtype="f4", millimetres=True):
        rng = np.random.default_rng(rings)
        ring, count = np.nonzero(rng.random((rings, counts)) > 0.03)
        side, phase, start = np.resize([26, -26], rings), rng.random(rings), rng.random(rings) * 2
        azimuth = (count + phase[ring]) / counts * 2 * np.pi * (-1 if clockwise else 1)
        elevation = np.linspace(0.03, -0.25, rings)[ring]
        wall = 16000 + 7000 * np.sin(2 * azimuth) + 1500 * np.cos(7 * azimuth)
        flat = np.where(np.sin(23 * azimuth) > 0.7, wall / 3, wall)
        flat = np.minimum(flat, 1700 / np.maximum(-np.tan(elevation), 1e-9))
        ranges = np.rint((flat / np.cos(elevation) + rng.normal(0, 8, len(ring))) / 2) * 2 + start[ring]
        across = (ranges * np.cos(elevation) + 1j * side[ring]) * np.exp(1j * azimuth)
        xyz = np.array([across.real, across.imag, 200 + ranges * np.sin(elevation)])
        positions = ((np.rint(xyz) if millimetres else xyz) / 1000).astype(dtype)
        shine = np.rint(90 / (1 + flat / 8000) + rng.normal(0, 2, len(ring))) / 100
        return o3d_nir.Cloud(dict(zip("xyz", positions, strict=True)) | {"intensity": shine.astype("f4")})

    return make
