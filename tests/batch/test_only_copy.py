"""An archive may be all that is left of a file, so no later run weakens it unasked."""

from pathlib import Path

import laspy
import numpy as np
import pytest

import o3d_nir
from o3d_nir.errors import InputError

FAST = {"effort": "fast", "workers": 1}
LABELS = np.arange(1200, dtype="<u4") % 7


def test_another_folders_file_does_not_remove_a_stream(plant, contents):
    rows = "x y z\n" + "".join(f"{k} {k % 7} {k % 5}\n" for k in range(500))
    plant(".", {"a/s.txt": rows, "b/s.txt": "a note"})
    o3d_nir.encode_folder("a", "archive", **FAST)
    before = contents("archive")["s.txt.nir"]
    assert "another folder" in o3d_nir.encode_folder("b", "archive", **FAST).failures[0]
    assert contents("archive")["s.txt.nir"] == before


@pytest.mark.parametrize("kept", [0, 200])
def test_a_damaged_input_leaves_its_stream(plant, scan, kept):
    Path("in").mkdir()
    o3d_nir.write("in/a.ply", cloud := o3d_nir.decode(o3d_nir.encode(scan(0)[:, :3], effort="fast")))
    o3d_nir.encode_folder("in", "archive", **FAST)
    plant("in", {"a.ply": Path("in/a.ply").read_bytes()[:kept]})
    assert "--force" in o3d_nir.encode_folder("in", "archive", **FAST).failures[-1]
    assert np.array_equal(o3d_nir.decode("archive/a.ply.nir").positions, cloud.positions)
    assert o3d_nir.encode_folder("in", "archive", force=True, **FAST).copied == 1


def test_removed_labels_stay(plant, scan):
    plant("in", {"s.bin": scan(0), "s.label": LABELS})
    o3d_nir.encode_folder("in", "archive", **FAST)
    Path("in/s.label").unlink()
    with pytest.raises(InputError, match="holds labels"):
        o3d_nir.encode_folder("in", "archive", **FAST)


def test_labels_that_outlive_their_scan_come_back_with_it(plant, scan, contents):
    plant("in", {"s.bin": scan(0), "s.label": LABELS})
    whole = contents("in")
    o3d_nir.encode_folder("in", "archive", **FAST)
    Path("in/s.bin").unlink()
    o3d_nir.encode_folder("in", "archive", **FAST)
    assert not o3d_nir.decode_folder("archive", "back", workers=1).failures
    assert contents("back") == whole


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"copy": ["*.bin"]}, {"voxel_size": 2}),
        ({"any_order": True}, {"geometry_only": True}),
        ({"geometry_only": True}, {"geometry_only": True, "any_order": True}),
    ],
)
def test_what_is_exact_is_not_replaced_by_less(plant, scan, first, second):
    plant("in", {"s.bin": scan(0)})
    o3d_nir.encode_folder("in", "archive", **first, **FAST)
    with pytest.raises(InputError, match="may lose more"):
        o3d_nir.encode_folder("in", "archive", **second, **FAST)


def test_a_copied_cloud_keeps_its_companions_exact(scan, contents):
    Path("in").mkdir()
    np.save("in/coord.npy", scan(0)[:, :3])
    np.save("in/normal.npy", scan(1)[:, :3])
    o3d_nir.encode_folder("in", "archive", voxel_size=2, copy=["coord.npy"], **FAST)
    o3d_nir.decode_folder("archive", "back", workers=1)
    assert contents("back") == contents("in")


def test_fields_in_different_units_are_not_merged(cli):
    Path("in").mkdir()
    for name, scale in ("a", 0.01), ("b", 1):
        header = laspy.LasHeader(point_format=6)
        header.add_extra_dim(laspy.ExtraBytesParams("h", "i4", scales=[scale], offsets=[0]))
        data = laspy.LasData(header)
        data.x = data.y = data.z = np.arange(50.0)
        data.h = np.full(50, 5.0)
        data.write(f"in/{name}.las")
    o3d_nir.encode_folder("in", "archive", **FAST)
    with pytest.raises(InputError, match="store h in different units"):
        o3d_nir.decode_file("archive", "merged.las")


@pytest.mark.parametrize("suffix", ["xyz", "bin"])
def test_a_stream_coded_again_keeps_the_names_of_its_columns(scan, suffix):
    rows, path = scan(0), f"c.{suffix}"
    np.savetxt(path, rows, "%.3f") if suffix == "xyz" else rows.tofile(path)
    o3d_nir.encode_file(path, "c.nir", columns=["time", "x", "y", "z"], effort="fast")
    o3d_nir.encode_file("c.nir", "d.nir", geometry_only=True, effort="fast")
    assert np.allclose(o3d_nir.decode("d.nir").positions, rows[:, 1:])


def test_verify_fails_where_it_would_vouch_for_what_it_lacks(plant, scan):
    plant("in", {"s.bin": scan(0)})
    Path("unmounted").mkdir()
    o3d_nir.encode_folder("in", "archive", **FAST)
    assert "nothing was compared" in o3d_nir.verify("archive", "unmounted", workers=1).failures[0]
    plant("in", {"s.label": LABELS})
    assert "label file" in o3d_nir.verify("archive/s.bin.nir", "in/s.bin", workers=1).failures[0]


@pytest.mark.parametrize("loss", [{"voxel_size": 0.01}, {"quality": 5}])
def test_verify_sees_labels_in_the_wrong_places(plant, scan, loss):
    plant(".", {"s.bin": scan(0), "s.label": LABELS // 3 + np.arange(1200, dtype="<u4") % 150 // 30 * 3})
    o3d_nir.encode_file("s.bin", "s.nir", fields=["label"], effort="fast", **loss)
    assert o3d_nir.verify("s.nir", "s.bin", workers=1)
    plant(".", {"s.label": np.fromfile("s.label", "<u4")[::-1].copy()})
    assert "other values" in o3d_nir.verify("s.nir", "s.bin", workers=1).failures[0]
