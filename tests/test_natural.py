import io
import subprocess
import sys

import numpy as np
import pytest
from originals import ORIGINALS

import o3d_nir


def test_a_cloud_is_an_array_or_an_error(ball):
    cloud = ball(3)
    assert np.array_equal(np.asarray(cloud), np.c_[cloud.positions, cloud.colors])
    with pytest.raises(o3d_nir.InputError, match="long integers"):
        np.asarray(cloud.with_fields({"time": np.full(len(cloud), 2**60 + 1)}))


@pytest.mark.parametrize(("name", "format"), [("stale.laz", None), ("big.ply", None), ("fixed.xyz", "xyz")])
def test_file_objects_go_in_and_come_out(name, format):
    data, back = o3d_nir.encode(io.BytesIO(ORIGINALS[name]), format=format, effort="fast"), io.BytesIO()
    o3d_nir.decode_file(io.BytesIO(data), back, workers=1)
    assert back.getvalue() == ORIGINALS[name]
    assert o3d_nir.decode(io.BytesIO(data)) == o3d_nir.decode(data)


def test_bytes_that_tell_no_format_are_refused():
    with pytest.raises(o3d_nir.InputError, match="--format"):
        o3d_nir.encode(io.BytesIO(ORIGINALS["fixed.xyz"]))


def test_a_dash_is_a_pipe():
    data = ORIGINALS["big.ply"]
    for command in ("encode - - --effort fast", "decode - -"):
        done = subprocess.run(
            [sys.executable, "-m", "o3d_nir", *command.split()], input=data, capture_output=True, check=True
        )
        data = done.stdout
        assert b"byte for byte" in done.stderr
    assert data == ORIGINALS["big.ply"]


def test_a_structured_image_is_an_organised_cloud(tmp_path):
    image = np.zeros((4, 6), [(axis, "f4") for axis in "xyz"])
    image["z"] = np.arange(24).reshape(4, 6)
    o3d_nir.write(tmp_path / "a.pcd", back := o3d_nir.decode(o3d_nir.encode(image)))
    assert b"WIDTH 6\nHEIGHT 4\n" in (tmp_path / "a.pcd").read_bytes()
    assert back["z"].tolist() == list(range(24))
