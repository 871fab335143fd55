import shlex
from pathlib import Path

import pytest

import o3d_nir
from o3d_nir.cli import main
from o3d_nir.demo.sample import knot


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not (path / "data").is_dir():
        pytest.skip("../shared is absent")
    return path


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
