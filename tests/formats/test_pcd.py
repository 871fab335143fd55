import struct
from dataclasses import replace

import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.cloud import CHANNELS
from o3d_nir.errors import InputError

ORGANISED = """# .PCD v0.7 - Point Cloud Data file format
# second comment
VERSION 0.7
FIELDS x y z rgba histogram stamp
SIZE 4 4 4 4 2 8
TYPE F F F U I U
COUNT 1 1 1 1 2 1
WIDTH 1
HEIGHT 2
VIEWPOINT 1 2 3 0 1 0 0
POINTS 2
DATA ascii
0.1 2 3 4278256131 -1 2 18446744073709551615
nan nan -nan 0 3 4 0
"""
SHORT = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 1\nDATA "


def encoded(cloud, encoding):
    data = cloud.source.data.replace(b"ascii", encoding.encode())
    return replace(cloud, source=replace(cloud.source, data=data))


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_shape_viewpoint_arrays_and_packed_colour_come_back(load, save, encoding):
    cloud = load("a.pcd", ORGANISED)
    assert cloud.stack([*CHANNELS, "alpha", "histogram_0", "histogram_1"])[0].tolist() == [
        1,
        2,
        3,
        255,
        -1,
        2,
    ]
    path = save("a.pcd", encoded(cloud, encoding))
    assert formats.read(path) == cloud
    expected = ORGANISED if encoding == "ascii" else ORGANISED[: ORGANISED.index("ascii")] + encoding
    assert path.read_bytes().startswith(expected.encode())


@pytest.mark.parametrize("options", [{}, {"write_ascii": True}, {"compressed": True}])
def test_open3d_and_we_read_each_others_files(cloud, save, tmp_path, options):
    open3d = pytest.importorskip("open3d")
    theirs = open3d.io.read_point_cloud(save("a.pcd", cloud))
    open3d.io.write_point_cloud(tmp_path / "b.pcd", theirs, **options)
    ours = formats.read(tmp_path / "b.pcd")
    assert ours == cloud
    np.testing.assert_array_equal(open3d.io.read_point_cloud(save("c.pcd", ours)).colors, cloud.colors / 255)


def test_what_became_false_is_dropped(load, save):
    cloud = load("a.pcd", ORGANISED)
    fewer = save("a.pcd", cloud.take(slice(1)).select([*CHANNELS, "histogram_1"])).read_text()
    assert "FIELDS x y z rgb histogram_1\n" in fewer
    assert "WIDTH 1\nHEIGHT 1\nVIEWPOINT 1 2 3" in fewer
    shuffled = replace(cloud, source=formats.reordered(cloud.source))
    assert "WIDTH 2\nHEIGHT 1\nVIEWPOINT 1 2 3" in save("b.pcd", shuffled).read_text()


def test_a_colour_that_is_a_nan_as_a_float_survives_text(load, save):
    dark = load("a.pcd", SHORT + "ascii\n1 2 3 -1.7014118e38\n")
    bright = dark.with_fields({name: np.array([200], np.uint8) for name in CHANNELS})
    assert formats.read(save("a.pcd", bright)) == bright


def test_a_pcds_own_sixteen_bit_colour_is_not_packed(load, save):
    start = "FIELDS x y z red green blue\nSIZE 4 4 4 2 2 2\nTYPE F F F U U U\nPOINTS 1\nDATA ascii\n"
    deep = load("a.pcd", start + "1 2 3 257 1000 65535\n")
    assert formats.read(save("a.pcd", deep)) == deep


def test_padding_is_not_a_field(load):
    start = b"FIELDS x _ y z _\nSIZE 4 1 4 4 1\nTYPE F U F F U\nCOUNT 1 4 1 1 2\nPOINTS 1\nDATA binary\n"
    cloud = load("a.pcd", start + struct.pack("<f4x2f2x", 1, 2, 3) + bytes(100))
    assert cloud.stack(cloud.fields).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ORGANISED.replace("POINTS 2", "POINTS 3"), "3 POINTS in a shape of 1 x 2"),
        (ORGANISED.replace("2 1\nW", "999999999 1\nW"), "the limit is"),
        (ORGANISED.replace("F F F U", "F F X U"), "TYPE"),
        (ORGANISED + "1 2 3 4 5 6 7\n", "more than the 2 rows"),
        (SHORT + "binary\n123", "truncated"),
        (SHORT + "binary_compressed\n\x40\0\0\0\x10\0\0\0abc", "truncated"),
        (SHORT + "binary_compressed\n\3\0\0\0\x10\0\0\0abc", "damaged"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(load, data, cause):
    with pytest.raises(InputError, match=cause):
        load("a.pcd", data)
