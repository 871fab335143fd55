"""Between a `Cloud` and the dictionary that an Open3D-ML dataset returns for one scan."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from o3d_nir.cloud import Cloud
from o3d_nir.convert import as_cloud

Sample = dict[str, Any]


def to_sample(cloud: Cloud) -> Sample:
    """The host's float32 `point` and `feat` (RGB, 0 to 255) and int32 `label`, and the exact `cloud`.

    `point` is relative to `origin`, which is zero unless float32 would change the positions.
    """
    positions = cloud.positions
    finite = positions[np.isfinite(positions).all(axis=1)]
    origin = (
        np.zeros(3) if np.array_equal(finite.astype(np.float32), finite) else np.rint(finite.mean(axis=0))
    )
    return {
        "point": (positions - origin).astype(np.float32),
        "feat": cloud.colors.astype(np.float32) if cloud.has_color else None,
        "label": cloud.fields.get("label", np.zeros(len(cloud))).astype(np.int32),
        "origin": origin,
        "cloud": cloud,
    }


def from_sample(sample: Any) -> Cloud:
    """The cloud of a sample from any dataset, or of anything that `as_cloud` takes."""
    if not isinstance(sample, Mapping) or not {"cloud", "point"} & sample.keys():
        return as_cloud(sample)
    if "cloud" in sample:
        return sample["cloud"]
    points = as_cloud(sample.get("full_point", sample["point"]))  # KITTI's `point` is only the camera's view
    columns = {key: sample[key] for key in ("feat", "intensity", "label") if sample.get(key) is not None}
    if np.shape(columns.get("feat", ()))[1:] == (3,):
        columns = {"colors": columns.pop("feat"), **columns}
    return as_cloud({**points.fields, **columns})
