"""Compares the two back ends, with real PyTorch3D in a process of its own environment."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from o3d_nir import rendering
from o3d_nir.rendering import Camera, rasterize
from o3d_nir.viewer.picture import Renderer
from o3d_nir.viewer.scene import COLORS, compose

SERVER = """
import pickle, runpy, sys, torch
draw = runpy.run_path(sys.argv[1])["nearest_points"]
while sys.stdin.buffer.peek(1):
    points, intrinsics, *rest = pickle.load(sys.stdin.buffer)
    pickle.dump(draw(torch.tensor(points), torch.tensor(intrinsics), *rest).tolist(), sys.stdout.buffer)
    sys.stdout.flush()
"""
CAMERA = Camera.look_at((4, 1, 2), (0, 0, 0), (0, 0, 1), 40, 150, 90)
SKEWED = replace(CAMERA, intrinsics=np.array([[110.0, 4, 61.5], [0, 130, 50.25], [0, 0, 1]]))


@pytest.fixture(scope="module")
def real_backend(pytorch3d_prefix):
    backend = Path(rendering.__file__).with_name("pytorch3d.py")
    command = [pytorch3d_prefix / "bin/python", "-I", "-c", SERVER, backend]

    def nearest_points(points, intrinsics, height, width, radius):
        pickle.dump((points.tolist(), intrinsics.tolist(), height, width, float(radius)), server.stdin)
        server.stdin.flush()
        return torch.tensor(pickle.load(server.stdout))

    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setitem(
            sys.modules, "o3d_nir.rendering.pytorch3d", SimpleNamespace(nearest_points=nearest_points)
        )
        yield


@pytest.mark.usefixtures("real_backend")
@pytest.mark.parametrize("camera", [CAMERA, SKEWED, CAMERA.window(40, 20, 50, 70)])
@pytest.mark.parametrize("radius", [0.71, 2.3])
def test_every_pixel_shows_the_same_point(camera, radius):
    points = np.random.default_rng(0).normal(0, 1.2, (3000, 3))
    ours = rasterize(points, camera, radius)
    assert 0 < (ours >= 0).mean() < 1
    assert np.array_equal(rasterize(points, camera, radius, "pytorch3d"), ours)


@pytest.mark.usefixtures("real_backend")
def test_a_rendered_comparison_is_the_same_picture(ball):
    scene = compose([("ball", ball(8))])
    ours, theirs = (
        Renderer(scene, 60, name).paint(scene.layers[0], COLORS) for name in ("torch", "pytorch3d")
    )
    assert len(ours.getcolors(3600)) > 100
    assert theirs == ours
