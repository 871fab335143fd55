import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.errors import InputError

SCAN, LABELS = np.ones((2, 4), "<f4").tobytes(), np.array([40, 7 << 16 | 10], "<u4").tobytes()


def tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def plant(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


@pytest.mark.parametrize(
    "files",
    [
        {"00/velodyne/0.bin": SCAN, "00/labels/0.label": LABELS},
        {"velodyne/0.bin": SCAN, "velodyne/0.label": LABELS},
        {"0.bin": SCAN, "0.label": LABELS},
        {"a.txt": b"1 2 3\n4 5 6\n", "a.labels": b"40\n458762\n"},
    ],
)
def test_labels_are_a_raw_field_and_return_to_their_place(tmp_path, save, files):
    plant(tmp_path / "in", files)
    scan, side = files
    cloud = formats.read(tmp_path / "in" / scan)
    assert cloud["label"].tolist() == [40, 458762]
    assert formats.side_file(tmp_path / "in" / scan) == tmp_path / "in" / side
    save(scan, cloud)
    assert tree(tmp_path / "out") == files


@pytest.mark.parametrize(
    "files", [{"0.bin": SCAN, "0.label": LABELS[:-1]}, {"A.TXT": b"1 2 3\n", "A.LABELS": b"1\n2\n"}]
)
def test_labels_of_another_length_are_refused(tmp_path, files):
    plant(tmp_path, files)
    with pytest.raises(InputError, match="labels; replace or remove"):
        formats.read(tmp_path / next(iter(files)))


def test_an_existing_label_file_stops_the_scan_too(tmp_path, cloud):
    plant(tmp_path, {"a.label": b"old"})
    with pytest.raises(InputError, match=r"a\.label exists"):
        formats.write(tmp_path / "a.bin", cloud.select([]).with_fields({"label": cloud["red"]}))
    assert tree(tmp_path) == {"a.label": b"old"}


def test_a_scan_is_not_written_where_it_would_take_another_scans_labels(tmp_path, cloud):
    plant(tmp_path, {"labels/a.label": bytes(200), "velodyne/a.bin": SCAN})
    with pytest.raises(InputError, match="would be read as its labels"):
        formats.write(tmp_path / "velodyne/a.bin", cloud.select([]), force=True)
