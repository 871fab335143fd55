"""A pinhole camera with OpenCV's axes: x right, y down, z forward. Pixel centres lie at +0.5."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from o3d_nir.cloud import Array
from o3d_nir.errors import UsageError


@dataclass(frozen=True, eq=False)
class Camera:
    """`intrinsics` is (3, 3), in pixels. `pose` is (4, 4), and takes the world to the camera's frame."""

    intrinsics: Array
    width: int
    height: int
    pose: Array = field(default_factory=lambda: np.eye(4))

    @classmethod
    def look_at(
        cls, eye: ArrayLike, target: ArrayLike, up: ArrayLike, fov: float, width: int, height: int
    ) -> Self:
        """`fov` is the horizontal field of view, in degrees."""
        if not 0 < fov < 180:
            raise UsageError(f"the field of view must lie between 0 and 180 degrees, not {fov:g}")
        position = np.asarray(eye, np.float64)
        forward = np.asarray(target, np.float64) - position
        right = np.cross(forward, np.asarray(up, np.float64))
        if not np.linalg.norm(right) > 0:
            raise UsageError("the camera stands on its target, or looks along its own up direction; move it")
        axes = np.stack([right, np.cross(forward, right), forward])
        pose = np.eye(4)
        pose[:3, :3] = axes / np.linalg.norm(axes, axis=1, keepdims=True)
        pose[:3, 3] = -pose[:3, :3] @ position
        focal = width / 2 / math.tan(math.radians(fov) / 2)
        return cls(np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]]), width, height, pose)

    def to_camera(self, points: Array) -> Array:
        """(n, 3) world points in the camera's frame, as float64."""
        return points @ self.pose[:3, :3].T + self.pose[:3, 3]

    def project(self, points: Array) -> Array:
        """The (n, 2) pixel coordinates of world points that lie in front of the camera."""
        scaled = self.to_camera(points) @ self.intrinsics.T
        return scaled[:, :2] / scaled[:, 2:]

    def window(self, left: float, top: float, side: float, size: int) -> Self:
        """The camera whose picture is a square of this one's, resampled to `size` pixels."""
        zoom = size / side
        change = np.array([[zoom, 0, -left * zoom], [0, zoom, -top * zoom], [0, 0, 1]])
        return replace(self, intrinsics=change @ self.intrinsics, width=size, height=size)
