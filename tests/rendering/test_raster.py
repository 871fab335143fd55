import numpy as np
import pytest

from o3d_nir.errors import UsageError
from o3d_nir.rendering import Camera, rasterize

CAMERA = Camera.look_at((4, 1, 2), (0, 0, 0), (0, 0, 1), 40, 31, 20)


@pytest.mark.parametrize("radius", [0.71, 1.0, 2.3])
def test_each_pixel_shows_the_nearest_disc_that_covers_it(radius):
    points = np.random.default_rng(0).normal(0, 1.5, (300, 3))
    points[7] = np.nan
    depth = CAMERA.to_camera(points)[:, 2]
    centres = np.stack(np.meshgrid(np.arange(31), np.arange(20)), -1)[:, :, None] + 0.5
    covers = (np.linalg.norm(centres - CAMERA.project(points), axis=-1) < radius) & (depth > 1) & (depth < 6)
    expected = np.where(covers.any(-1), np.where(covers, depth, np.inf).argmin(-1), -1)
    assert np.array_equal(rasterize(points, CAMERA, radius, near=1, far=6), expected)


def test_the_camera_is_the_perspective_matrix_of_equation_7():
    points = np.random.default_rng(1).normal(0, 0.5, (20, 3))
    camera = Camera.look_at((0, 0, 5), (0, 0, 0), (0, 1, 0), 50, 64, 64)
    s, near, far = 1 / np.tan(np.radians(25)), 0.1, 60
    matrix = [
        [s, 0, 0, 0],
        [0, s, 0, 0],
        [0, 0, -far / (far - near), -1],
        [0, 0, -far * near / (far - near), 0],
    ]
    clip = np.c_[points - (0, 0, 5), np.ones(20)] @ matrix
    assert np.allclose(camera.project(points), 32 + 32 * clip[:, :2] / clip[:, 3:] * (1, -1))


def test_a_window_shifts_and_scales_the_picture():
    point = np.array([[0.2, 0.3, 0.1]])
    assert np.allclose(CAMERA.window(5, 2, 10, 40).project(point), (CAMERA.project(point) - (5, 2)) * 4)


def test_nothing_behind_the_camera_is_drawn():
    assert (rasterize(np.array([[8.0, 2, 4]]), CAMERA) == -1).all()


def test_a_camera_that_looks_straight_up_is_refused():
    with pytest.raises(UsageError, match="up direction"):
        Camera.look_at((0, 0, 0), (0, 0, 1), (0, 0, 1), 40, 8, 8)
