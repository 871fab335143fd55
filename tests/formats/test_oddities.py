"""Ordinary PLY and PCD files that stray from the plainest form."""

import struct

import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.errors import InputError

VERTEX = "element vertex 2\nproperty float x\nproperty float y\nproperty float z\n"
CAMERA = "element camera 1\nproperty float focal\nproperty int viewportx\nproperty int viewporty\n"
FACE = "element face 1\nproperty list uchar int vertex_indices\n"
PARTS = {
    "ascii": {VERTEX: b"1 2 3\n4 5 6\n", CAMERA: b"0.1 1 2\n", FACE: b"1 0\n"},
    "binary_big_endian": {
        VERTEX: struct.pack(">6f", 1, 2, 3, 4, 5, 6),
        CAMERA: struct.pack(">f2i", 0.1, 1, 2),
        FACE: struct.pack(">Bi", 1, 0),
    },
}


def header(encoding, *elements):
    return f"ply\nformat {encoding} 1.0\n{''.join(elements)}end_header\n".encode()


def ply(encoding, *elements):
    return header(encoding, *elements) + b"".join(PARTS[encoding][element] for element in elements)


def ascii_file(suffix, lines):
    if suffix == ".ply":
        return header("ascii", VERTEX.replace("2", str(len(lines)))).decode() + "\n".join(lines)
    return f"FIELDS x y z\nPOINTS {len(lines)}\nDATA ascii\n" + "\n".join(lines)


@pytest.mark.parametrize("encoding", PARTS)
@pytest.mark.parametrize("elements", [(VERTEX, CAMERA), (CAMERA, VERTEX)])
def test_a_camera_comes_back(load, save, tmp_path, encoding, elements):
    data = ply(encoding, *elements)
    cloud = load("a.ply", data)
    assert save("a.ply", cloud).read_bytes() == data
    assert data[formats.open_table(tmp_path / "a.ply").storage.start :].startswith(PARTS[encoding][VERTEX])
    with pytest.raises(InputError, match="truncated"):
        load("a.ply", data[: -len(PARTS[encoding][elements[1]])])
    with pytest.raises(InputError, match="more than the 2 rows"):
        load("a.ply", data + b"7 8 9\n")


@pytest.mark.parametrize("encoding", PARTS)
def test_a_camera_behind_faces_outlives_them(load, save, tmp_path, encoding):
    cloud = load("a.ply", ply(encoding, VERTEX, FACE, CAMERA), points_only=True)
    assert formats.open_table(tmp_path / "a.ply", keeps_rest=True).beyond == "1 face"
    assert save("a.ply", cloud).read_bytes() == ply(encoding, VERTEX, CAMERA)


def test_a_viewport_that_was_the_shape_follows_the_rows(load, save):
    cloud = load("a.ply", ply("ascii", VERTEX, CAMERA))
    assert save("a.ply", cloud.take(slice(1))).read_text().endswith("\n1 2 3\n0.1 1 1\n")


def test_edges_refer_to_vertices_without_a_list(load):
    edge = "element edge 1\nproperty int vertex1\nproperty int vertex2\n"
    with pytest.raises(InputError, match="1 edge"):
        load("a.ply", header("ascii", VERTEX, edge) + b"1 2 3\n4 5 6\n0 1\n")


def test_a_bool_property_comes_back(load, save):
    data = header("ascii", VERTEX, "property bool ground\n") + b"1 2 3 1\n4 5 6 0\n"
    cloud = load("a.ply", data)
    np.testing.assert_array_equal(cloud["ground"], [True, False], strict=True)
    assert save("a.ply", cloud).read_bytes() == data


@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
def test_decimal_commas(load, tmp_path, suffix):
    assert load("a" + suffix, ascii_file(suffix, ["0,5 -2,25 3"])).positions.tolist() == [[0.5, -2.25, 3]]
    assert formats.open_table(tmp_path / f"a{suffix}").storage.decimal_comma


@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
@pytest.mark.parametrize("value", [5213418.94, 16777217, 0.123456789012, 1e60, 1e-50])
def test_digits_beyond_float32_widen_the_positions(load, save, tmp_path, suffix, value):
    cloud = load("a" + suffix, ascii_file(suffix, ["1 2 3"] * 200_000 + [f"0.1 {value} 3"]))
    assert cloud.positions[-1].tolist() == [0.1, value, 3]
    assert {cell.dtype for cell in formats.open_table(tmp_path / f"a{suffix}").storage.cells} == {"<f8"}
    assert formats.read(save("a" + suffix, cloud)) == cloud


@pytest.mark.parametrize("spelling", ["%f", "%g", "%.2f", "%.8g", "%.9g", "%.12g", "%.17g", "%.18e", "%s"])
def test_a_printed_float32_stays_one(load, spelling):
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(size=9000) * 10.0 ** rng.integers(-20, 20, 9000), 2.0 ** np.arange(-140, 127)]
    lines = [f"{spelling % value} 0 nan" for value in values.astype(np.float32)]
    assert load("a.pcd", ascii_file(".pcd", lines))["x"].dtype == np.float32


def test_fields_of_count_zero_take_no_room(load):
    start = b"FIELDS x _ y z\nSIZE 4 1 4 4\nTYPE F U F F\nCOUNT 1 0 1 1\nPOINTS 1\nDATA binary\n"
    assert load("a.pcd", start + struct.pack("<3f", 1, 2, 3)).positions.tolist() == [[1, 2, 3]]


def test_a_shape_of_zero_gives_way_to_the_count(load, save):
    cloud = load("a.pcd", "FIELDS x y z\nWIDTH 0\nHEIGHT 0\nPOINTS 2\nDATA ascii\n1 2 3\n4 5 6\n")
    assert "WIDTH 2\nHEIGHT 1\n" in save("a.pcd", cloud).read_text()
