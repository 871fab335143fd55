import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.errors import InputError

SCAN = np.random.default_rng(0).normal(size=(20, 4)).astype("<f4")


@pytest.mark.parametrize(("name", "last"), [("a.bin", "intensity"), ("a.pcd.bin", "ring")])
def test_a_scan_comes_back_byte_for_byte(load, save, name, last):
    cloud = load(name, SCAN.tobytes())
    assert list(cloud.fields)[-1] == last
    assert save(name, cloud).read_bytes() == SCAN.tobytes()


def test_positions_alone_get_zero_intensity(load, save):
    path = save("a.bin", load("a.bin", SCAN.tobytes()).select([]))
    np.testing.assert_array_equal(np.fromfile(path, "<f4").reshape(-1, 4), SCAN * [1, 1, 1, 0])


@pytest.mark.parametrize(
    "data", [SCAN.tobytes()[:-3], (SCAN / np.float64(3)).tobytes(), b"1.5 2.25 30.125\n" * 9]
)
def test_other_bytes_are_refused(load, data):
    with pytest.raises(InputError, match="not a KITTI scan"):
        load("a.bin", data)


def test_positions_that_float32_would_round_are_refused(cloud, tmp_path):
    with pytest.raises(InputError, match="store x as float32"):
        formats.write(tmp_path / "a.bin", cloud.select([]).with_fields({"x": np.full(50, 0.1)}))
