"""The base install, in a process that can find neither torch nor Open3D."""

import subprocess
import sys

import pytest

import o3d_nir

SCRIPT = """
import runpy, sys
sys.modules["torch"] = sys.modules["open3d"] = sys.modules["skimage"] = None
from o3d_nir.cli import main

for command in sys.argv[1:]:
    if command == "priors":
        runpy.run_module("o3d_nir.training", run_name="__main__")
    print("status", main(command.split()), file=sys.stderr)
"""


def run(*commands):
    done = subprocess.run([sys.executable, "-c", SCRIPT, *commands], capture_output=True, text=True)
    return done.stdout, [line for line in done.stderr.splitlines() if "compiling" not in line]


@pytest.mark.usefixtures("workspace")
def test_the_whole_codec_works_and_says_what_torch_would_gain(ball):
    o3d_nir.write("ball.ply", ball(30))
    out, err = run(
        "encode ball.ply exact.nir",
        "encode ball.ply tiled.nir --quality 5 --tile-rows 5000 --workers 1",
        "encode scans archive --bpp 4 --workers 1",
        "encode ball.ply fast.nir --effort fast",
        "decode archive restored --workers 1",
        "info tiled.nir",
        "compare ball.ply tiled.nir",
        "view ball.ply tiled.nir --png out.png",
        "demo --side 48",
    )
    assert err == ["status 0"] * 9
    assert out.count('pip install "o3d-nir[torch]"') == 3
    assert o3d_nir.decode("exact.nir") == ball(30)


@pytest.mark.usefixtures("workspace")
def test_what_needs_an_extra_names_it_in_one_line():
    needs = {
        "encode scan.ply a.nir --effort max": "torch",
        "encode scan.ply a.nir --device cuda": "torch",
        "encode scan.ply a.nir --config paper-cpu": "torch",
        "ablate scan.ply": "torch",
        "view scan.ply --png a.png --backend pytorch3d": "torch",
        "points2pix train -c points2pix-toy": "torch",
        "generate logs scan.ply a.png": "torch",
        "run torch -c multiscale --dataset_path scans": "open3d",
        "priors": "priors",
    }
    _, err = run(*needs)
    assert "status 0" not in err
    for line, extra in zip(err[::2], needs.values(), strict=True):
        assert f'pip install "o3d-nir[{extra}]"' in line
