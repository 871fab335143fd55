import struct

import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.cloud import AXES, Source
from o3d_nir.errors import InputError

XYZ = "property float x\nproperty float y\nproperty float z\n"
FACE = "element face 1\nproperty list uchar int vertex_indices\n"


def header(encoding, elements):
    return f"ply\nformat {encoding} 1.0\n{elements}end_header\n".encode()


def test_a_plain_file_has_no_notes(cloud, save):
    back = formats.read(save("a.ply", cloud))
    assert back == cloud
    assert back.source == Source("ply", b"")


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_every_type_and_comment_comes_back_byte_for_byte(load, save, encoding):
    types = ["float32", "double", "short", "char", "uchar", "ushort", "int", "uint", "uint64"]
    names = ["X", "Y", "Z", *"abcdef"]
    row = (-0.0, 0.1, -300, -128, 255, 65535, -(2**31), 2**32 - 1, 2**64 - 1)
    properties = "".join(f"property {kind} {name}\n" for kind, name in zip(types, names, strict=True))
    data = header(encoding, f"comment  caf@ \nobj_info end_header\nelement vertex 1\n{properties}")
    data = data.replace(b"@", b"\xe9")
    if encoding == "ascii":
        data += b"-0 " + " ".join(map(str, row[1:])).encode() + b"\n"
    else:
        data += struct.pack((">" if "big" in encoding else "<") + "fdhbBHiIQ", *row)
    cloud = load("a.PLY", data)
    assert tuple(column.item() for column in cloud.fields.values()) == row
    assert save("a.ply", cloud).read_bytes() == data


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_rows_may_begin_with_a_line_feed_under_any_line_ending(load, newline):
    row = b"\n\0\0?" * 3
    start = header("binary_little_endian", f"element vertex 1\n{XYZ}").replace(b"\n", newline)
    assert load("a.ply", start + row).stack(AXES).tobytes() == row


@pytest.mark.parametrize(
    "data",
    [
        header("ascii", f"element vertex 1\n{XYZ}{FACE}") + b"1 2 3\n3 0 0 0\n",
        header("ascii", f"{FACE}element vertex 1\n{XYZ}") + b"3 0 0 0\n1 2 3\n",
        header("ascii", f"element vertex 1\nproperty list uchar int seen\n{XYZ}") + b"2 7 7 1 2 3\n",
        header("ascii", f"element vertex 1\n{XYZ}") + b"1 2 3\n4 5 6\n",
        header("binary_big_endian", f"{FACE}element vertex 1\n{XYZ}") + struct.pack(">Bi3f", 1, 0, 1, 2, 3),
        header("binary_big_endian", f"element vertex 1\nproperty list short int seen\n{XYZ}")
        + struct.pack(">hi3f", 1, 0, 1, 2, 3),
        header("binary_big_endian", f"element vertex 1\n{XYZ}") + struct.pack(">6f", 1, 2, 3, 4, 5, 6),
    ],
)
def test_anything_but_points_is_dropped_only_when_asked(load, data):
    with pytest.raises(InputError, match="--points-only"):
        load("a.ply", data)
    assert load("a.ply", data, points_only=True).positions.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (
            header("binary_little_endian", f"element vertex {10**17}\n{XYZ}") + bytes(12),
            "holds 1; it is truncated",
        ),
        (header("ascii", f"element vertex {10**17}\n{XYZ}") + b"1 2 3\n", "only 6 bytes follow"),
        (header("ascii", f"element vertex 2\n{XYZ}") + b"1.25 2.25 3.25\n", "holds 1; it is truncated"),
        (header("ascii", f"element vertex 2\n{XYZ}") + b"1 2 3\n\n4 5.5\n", "line 10 has 2 values"),
        (
            header("ascii", f"element vertex 1\n{XYZ}property uchar red\n") + b"1 2 3 256\n",
            "256, which is not a uint8",
        ),
        (header("ascii", f"element vertex 1\n{XYZ}property float x\n") + b"1 2 3 4\n", "two columns"),
        (header("ascii", f"element vertex -1\n{XYZ}"), "line 3"),
        (header("ascii", "element vertex 0\nproperty float x\n"), "no y among"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(load, data, cause):
    with pytest.raises(InputError, match=cause):
        load("a.ply", data)


def test_types_that_ply_lacks_are_changed_only_if_no_value_is(cloud, save):
    back = formats.read(
        save("a.ply", cloud.with_fields({"id": np.arange(50) - 9, "seen": np.ones(50, bool)}))
    )
    assert (back["id"].dtype, back["id"][0], back["seen"].dtype) == (np.int32, -9, np.uint8)
    with pytest.raises(InputError, match=r"store time as.*--fields"):
        save("b.ply", cloud.with_fields({"time": np.full(50, 2**60 + 1)}))
