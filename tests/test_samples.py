import numpy as np

from o3d_nir.samples import from_sample


def test_a_kitti_sample_gives_the_whole_scan():
    scan = np.arange(20, dtype=np.float32).reshape(5, 4)
    cloud = from_sample({"point": scan[:2], "full_point": scan, "feat": None, "calib": {}})
    assert np.array_equal(cloud.stack(["x", "y", "z", "intensity"]), scan)


def test_a_semantic3d_sample_keeps_every_column():
    point, feat = np.arange(30, dtype=np.float32).reshape(2, 5, 3)
    cloud = from_sample({"point": point, "feat": feat, "intensity": point[:, 0], "label": np.arange(5)})
    assert list(cloud.fields) == ["x", "y", "z", "red", "green", "blue", "intensity", "label"]
    assert np.array_equal(cloud.colors, feat)
