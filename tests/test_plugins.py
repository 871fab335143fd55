"""Installs the package of docs/plugins.md, and uses it as its page does."""

import csv
import os
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import o3d_nir


def test_a_model_of_another_package_encodes_decodes_and_is_measured(workspace, samples, cli, monkeypatch):
    *files, usage = samples
    install, encode, decode, bench = usage.commands
    for file in files:
        file.run()
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", *install, *offline], check=True)

    with monkeypatch.context() as installed:
        installed.syspath_prepend(workspace / "site")
        installed.setenv("PYTHONPATH", str(workspace / "site"), prepend=os.pathsep)
        cli(shlex.join(encode[1:]))
        subprocess.run([sys.executable, "-m", "o3d_nir", *decode[1:]], check=True)
        back = o3d_nir.read("back.ply")
        assert np.all((back.positions % 3 == 0) | (back.positions == back.positions.min(axis=0)))
        assert set(np.unique(back.colors) % 64) == {32}
        assert o3d_nir.compare("scan.ply", back).max_error <= 12**0.5

        cli(shlex.join(bench[1:]))
        (row,) = csv.DictReader(Path("bench/results.csv").read_text().splitlines())
        assert int(row["bytes"]) == Path("toy.nir").stat().st_size

        with pytest.raises(o3d_nir.UsageError, match="did you mean ToyGeometry"):
            o3d_nir.encode("scan.ply", overrides={"model.name": "ToyGeometri"})
        if find_spec("open3d"):
            from o3d_nir.models.plugins import register_plugins

            register_plugins()
            cli("run torch -c toy.yml --dataset_path . --dataset.pattern scan.ply --split test")
            assert Path("test/CloudFolder/scan.ply.nir").read_bytes() == Path("toy.nir").read_bytes()

    assert "'ToyGeometry', version 1, which is not installed" in cli("decode toy.nir other.ply", 1).err
    assert "ToyColor 1" in cli("info toy.nir").out
