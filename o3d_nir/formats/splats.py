"""Gaussian splats in the PLY layout of Kerbl et al., "3D Gaussian Splatting" (2023).

Scales are natural logarithms, opacity is a logit, and a rotation is a quaternion of any length.
"""

import math

import numpy as np

from o3d_nir.cloud import Array, Cloud

SCALES = ("scale_0", "scale_1", "scale_2")
ROTATION = ("rot_0", "rot_1", "rot_2", "rot_3")
BASE_COLOR = ("f_dc_0", "f_dc_1", "f_dc_2")
OPACITY = "opacity"

_CONSTANT_HARMONIC = 0.5 / math.sqrt(math.pi)


def is_splats(cloud: Cloud) -> bool:
    names = (*SCALES, *ROTATION, *BASE_COLOR, OPACITY)
    return all(name in cloud.fields and cloud[name].dtype.kind == "f" for name in names)


def bands(cloud: Cloud) -> dict[str, int]:
    """The band, from 1, of each further harmonic. All of red's come first, then green's and blue's."""
    count = 0
    while f"f_rest_{count}" in cloud.fields:
        count += 1
    return {f"f_rest_{k}": math.isqrt(k % max(count // 3, 1) + 1) for k in range(count)}


def base_colors(cloud: Cloud) -> Array:
    """(n, 3) uint8 RGB: each Gaussian's mean over all directions of view."""
    shades = 0.5 + _CONSTANT_HARMONIC * np.nan_to_num(cloud.stack(BASE_COLOR).astype(np.float64))
    return np.rint(255 * shades.clip(0, 1)).astype(np.uint8)


def with_scaled_rotations(cloud: Cloud) -> Cloud:
    """The same rotations, each divided by its largest component, which leaves three numbers to code.

    A quaternion that is zero or not finite stays as it is.
    """
    quaternions = cloud.stack(ROTATION).astype(np.float64)
    largest = np.take_along_axis(quaternions, np.abs(quaternions).argmax(axis=1)[:, None], axis=1)[:, 0]
    usable = np.isfinite(largest) & (largest != 0)
    with np.errstate(all="ignore"):
        scaled = (quaternions / largest[:, None]).T
        return cloud.with_fields(
            {
                name: np.where(usable, column.astype(cloud[name].dtype), cloud[name])
                for name, column in zip(ROTATION, scaled, strict=True)
            }
        )
