"""What holds for every format."""

import resource
import subprocess
import sys
from dataclasses import replace

import laspy
import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.cloud import AXES, DTYPES, Cloud, Source
from o3d_nir.errors import InputError, StreamError


def random_cloud(rng):
    """Random bits in random types, less the NaN payloads that text cannot spell. Colour has its own tests."""
    count = rng.choice([0, 1, 30])
    fields = {axis: (rng.integers(-999, 999, count) / 8).astype(np.float32) for axis in AXES}
    for name in rng.choice(["intensity", "red", "green", "label", "a", "b"], rng.integers(5), False):
        dtype = DTYPES[rng.integers(len(DTYPES))]
        column = (
            rng.random(count) < 0.5
            if dtype.kind == "b"
            else np.frombuffer(rng.bytes(count * 8), dtype, count)
        )
        fields[str(name)] = np.where(np.isnan(column), np.nan, column) if dtype.kind == "f" else column
    return Cloud(fields)


def damaged(data, rng):
    data = bytearray(data)
    at = rng.integers(min(len(data), rng.choice([400, 10**9])))
    match rng.integers(4):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + rng.integers(1, 9)]
        case 2:
            data[at : at + 4] = rng.choice([b"\xff\xff\xff\x7f", b"9999", b"\n\n-1", b'" ,;'])
        case _:
            data[at] = rng.integers(256)
    return bytes(data)


def for_suffix(cloud, suffix):
    return cloud.select([]) if suffix in (".bin", ".xyzn") else cloud


@pytest.mark.parametrize("suffix", formats.SUFFIXES)
def test_every_value_is_kept_or_the_file_is_refused(save, suffix):
    kept = 0
    for seed in range(40):
        cloud = random_cloud(np.random.default_rng(seed))
        try:
            path = save(f"{seed}{suffix.upper()}", cloud)
        except InputError as error:
            assert "--fields" in str(error)
            continue
        if path.stat().st_size:
            back = formats.read(path)
            np.testing.assert_allclose(back.positions, cloud.positions, rtol=0, atol=1e-13)
            for name in cloud.fields.keys() - AXES:
                np.testing.assert_equal(back[name].tolist(), cloud[name].tolist(), f"{seed} {name}")
            kept += 1
    assert kept >= 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("suffix", "encoding"),
    [
        *((suffix, "") for suffix in formats.SUFFIXES),
        *((".ply", encoding) for encoding in ("ascii", "binary_big_endian")),
        *((".pcd", encoding) for encoding in ("ascii", "binary_compressed")),
    ],
)
def test_a_damaged_file_is_refused_in_one_line_or_can_be_written_back(cloud, load, save, suffix, encoding):
    if encoding:
        cloud = replace(cloud, source=Source(suffix[1:], b'{"encoding":"%s"}' % encoding.encode()))
    data = save("a" + suffix, for_suffix(cloud, suffix)).read_bytes()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(100):
        try:
            accepted = load("a" + suffix, damaged(data, rng))
        except InputError as error:
            assert len(str(error).splitlines()) == 1
            refused += 1
        else:
            np.testing.assert_equal(formats.read(save("b" + suffix, accepted)).fields, accepted.fields)
    assert refused >= 10


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".laz", ".npy", ".pts"])
def test_a_truncated_file_is_refused(cloud, load, save, suffix):
    data = save("a" + suffix, cloud).read_bytes()
    for length in range(1, len(data) - 20, 17):
        with pytest.raises(InputError):
            load("a" + suffix, data[:length])


@pytest.mark.parametrize(
    ("suffix", "source"),
    [
        (".ply", Source("ply", b"\x80\x04K\x01.")),
        (".ply", Source("ply", b"[" * 100_000)),
        (".ply", Source("ply", b'{"encoding":"morse"}')),
        (".ply", Source("ply", b'{"comments":["comment\\nelement face 1"]}')),
        (".ply", Source("ply", b'{"comments":["comment\\n"]}')),
        (".pcd", Source("pcd", b'{"viewpoint":"0\\rDATA ascii"}')),
        (".pcd", Source("pcd", b'{"shape":[1,"2"]}')),
        (".csv", Source("text", b'{"decimals":{"x":999999999}}')),
        (".xyz", Source("text", b'{"titles":["1 2 3"]}')),
        (".las", Source("las", b"LASF")),
    ],
)
def test_senseless_notes_from_a_stream_are_refused(cloud, tmp_path, suffix, source):
    with pytest.raises(StreamError):
        formats.write(tmp_path / f"a{suffix}", replace(cloud, source=source))
    assert not any(tmp_path.iterdir())


def test_notes_that_a_later_version_added_are_ignored(cloud, save):
    source = Source("ply", b'{"comments":["comment caf\\udce9"],"later":{"a":[1]}}')
    assert b"\ncomment caf\xe9\n" in save("a.ply", replace(cloud, source=source)).read_bytes()


@pytest.mark.parametrize("suffix", [".ply", ".laz", ".npy"])
def test_a_full_disk_leaves_nothing(tmp_path, suffix):
    cloud = Cloud({axis: np.random.default_rng(0).integers(0, 2**20, 50_000, np.int32) for axis in AXES})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    formats.check_writable("a" + suffix)  # imports the format while files can still be written
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot write"):
            formats.write(tmp_path / f"a{suffix}", cloud)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.ply", b"", "empty"),
        ("a.e57", b"ASTM-E57", "pdal translate"),
        ("a.PTX", b"1\n1\n", "pdal translate"),
        ("a.obj", b"v 1 2 3", "none of .ply"),
        ("a.bin", b"ply\n" + bytes(12), "it is a .ply file"),
        ("a.ply", b"LASF" + bytes(400), "it is a .las file"),
        ("a.las", b"1 2 3\n", "not a LAS file"),
    ],
)
def test_a_file_of_another_kind_is_refused_by_name(load, name, data, cause):
    with pytest.raises(InputError, match=f"cannot read .*{name}: .*{cause}"):
        load(name, data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.ply: No such file"):
        formats.read(tmp_path / "a.ply")


def test_an_impossible_output_is_refused_from_its_fields_alone(cloud):
    formats.check_writable("a.laz", cloud.dtypes)
    with pytest.raises(InputError, match=r"no place for red, green, blue.*--fields"):
        formats.check_writable("a.bin", cloud.dtypes)
    with pytest.raises(InputError, match="cannot name a field"):
        formats.check_writable("a.ply", [("two\nlines", np.dtype("f4"))])
    with pytest.raises(InputError, match="suffix"):
        formats.check_writable("a.obj")


def test_a_ply_needs_no_other_formats_library(cloud, save):
    code = "import sys; from o3d_nir import formats; formats.read(sys.argv[1]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, save("a.ply", cloud)], text=True)
    assert not {"laspy", "lazrs", "torch", "open3d"} & set(output.split())


def other_readers_table(path):
    """The table's bytes, as laspy, Open3D or numpy reads them."""
    if path.suffix in (".las", ".laz"):
        return laspy.read(path).points.array.tobytes()
    if path.suffix in (".ply", ".pcd"):
        cloud = pytest.importorskip("open3d").t.io.read_point_cloud(path)
        return {name: values.numpy().tobytes() for name, values in cloud.point.items()}
    if path.suffix == ".bin":
        return path.read_bytes()
    lines = path.read_text().replace(",", " ").splitlines()
    return np.loadtxt(lines[lines[0] in ("19", "X Y Z") :]).tobytes()


@pytest.mark.parametrize("folder", ["formats", "scans", "lidar"])
def test_real_files_come_back_as_other_readers_see_them(shared, save, folder):
    paths = [path for path in sorted((shared / "data" / folder).iterdir()) if path.name != "index.csv"]
    assert paths
    for path in paths:
        cloud = formats.read(path, points_only=True)
        back = save(path.name, cloud)
        assert formats.read(back) == cloud, path.name
        if path.name != "ply_material_element.ply":  # Open3D cannot read a header of lone CRs
            assert other_readers_table(back) == other_readers_table(path), path.name
