import struct

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList

from o3d_nir import formats
from o3d_nir.cloud import AXES, CHANNELS
from o3d_nir.errors import InputError

GEOGRAPHIC = 'GEOGCS["WGS 84",DATUM["WGS_1984"]]'


@pytest.fixture
def survey(tmp_path):
    """Has laspy write random bytes as the rows of a point format."""

    def survey(point_format=3, suffix=".las", records=(), rows=40):
        header = laspy.LasHeader(point_format=point_format)
        header.scales, header.offsets = [0.01, 0.01, 0.001], [5e5, 4e6, 0]
        header.add_extra_dim(laspy.ExtraBytesParams("height", "i2", "above ground", [0.5], [0.1]))
        header.add_extra_dim(laspy.ExtraBytesParams("direction", "3f4"))
        header.vlrs.extend([laspy.VLR("owner", 7, "a note", b"\1\2\0"), *records])
        dtype = header.point_format.dtype()
        array = np.frombuffer(np.random.default_rng(0).bytes(rows * dtype.itemsize), dtype).copy()
        data = laspy.LasData(header, laspy.PackedPointRecord(array, header.point_format))
        if point_format >= 6:
            data.evlrs = VLRList([laspy.VLR("owner", 8, "after", b"tail")])
        path = tmp_path / f"survey{suffix}"
        with np.errstate(invalid="ignore"):
            data.write(path)
        return path

    return survey


def records(data):
    return [(r.user_id, r.record_id, r.record_data_bytes()) for r in (*data.vlrs, *(data.evlrs or ()))]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format_comes_back_with_its_records(survey, save, point_format, suffix):
    path = survey(point_format, suffix)
    cloud, before = formats.read(path), laspy.read(path)
    np.testing.assert_array_equal(cloud.positions, before.xyz)
    np.testing.assert_array_equal(cloud["classification"], before.classification)
    for name in ("a.las", "a.LAZ"):
        after = laspy.read(save(name, cloud))
        assert after.header.are_points_compressed == (name == "a.LAZ")
        assert after.points.array.tobytes() == before.points.array.tobytes()
        assert records(after) == records(before)


def test_a_header_that_laspy_would_alter_comes_back_byte_for_byte(survey, load, save):
    data = bytearray(survey().read_bytes())
    data[25], data[26:58], data[90:94] = 0, b"\xe9" * 32, bytes(4)  # LAS 1.0, a full Latin-1 name, no date
    assert save("a.las", load("a.las", data)).read_bytes() == data


def test_counts_bounds_and_the_point_format_follow_the_rows_and_fields(survey, save):
    cloud = formats.read(survey(8)).take(slice(5)).select(["height", "return_number"])
    data = laspy.read(save("a.laz", cloud))
    assert (data.header.point_count, data.point_format.id) == (5, 6)
    np.testing.assert_array_equal([data.header.mins, data.header.maxs], [data.xyz.min(0), data.xyz.max(0)])
    assert data.header.number_of_points_by_return.sum() == np.count_nonzero(cloud["return_number"])
    (height,) = data.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs
    assert (height.name, height.scale, height.max) == (b"height", [0.1], None)
    assert data.evlrs[0].record_data == b"tail"


def test_extra_bytes_reach_other_formats_in_their_units(survey, save):
    path = survey()
    cloud = formats.read(path)
    np.testing.assert_array_equal(formats.read(save("a.ply", cloud))["height"], laspy.read(path).height)
    assert formats.read(save("a.las", cloud)) == cloud


def test_text_gets_the_decimals_of_the_lattice(survey, save):
    cloud = formats.read(survey()).select([])
    path = save("a.xyz", cloud)
    assert path.read_text().splitlines() == [f"{x:.2f} {y:.2f} {z:.3f}" for x, y, z in cloud.positions]


def test_each_axis_gets_its_own_step(load, save):
    cloud = load("a.csv", "lon,lat,alt\n8.5400001,47.3700002,408.25\n8.6,47.4,2100.5\n")
    data = laspy.read(save("a.las", cloud))
    assert data.header.scales.tolist() == [1e-7, 1e-7, 0.01]
    np.testing.assert_allclose(data.xyz, cloud.positions, rtol=1e-15)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_rows_under_a_count_of_zero_are_not_taken_for_an_empty_file(survey, load, suffix):
    assert len(formats.read(survey(3, suffix, rows=0))) == 0
    data = bytearray(survey(3, suffix).read_bytes())
    data[107:111] = bytes(4)
    with pytest.raises(InputError, match="more than the 0 rows"):
        load("a" + suffix, data)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_rows_beyond_the_count_are_not_dropped_unasked(survey, load, suffix):
    data = bytearray(survey(3, suffix).read_bytes())
    struct.pack_into("<I", data, 107, 39)
    with pytest.raises(InputError, match="more than the 39 rows"):
        load("a" + suffix, data)


def test_a_copc_index_is_dropped(survey, load, save):
    data = survey(6).read_bytes().replace(b"owner", b"copc\0")
    assert b"copc" not in save("a.laz", load("a.las", data)).read_bytes()


def test_other_formats_get_float64_positions_that_find_their_lattice_again(survey, save):
    cloud = formats.read(survey()).select(CHANNELS)
    cloud = cloud.with_fields({axis: cloud[axis] % 100_000 for axis in AXES})
    plain = formats.read(save("a.ply", cloud))
    np.testing.assert_array_equal(plain.stack(AXES), cloud.positions, strict=True)
    np.testing.assert_allclose(laspy.read(save("a.las", plain)).xyz, cloud.positions, rtol=1e-14)


def test_a_cloud_from_elsewhere_keeps_its_values(cloud, save):
    data = laspy.read(save("a.laz", cloud.with_fields({"curvature": cloud["x"] / 7})))
    np.testing.assert_array_equal(data.xyz, cloud.positions)
    np.testing.assert_array_equal(data.red, cloud["red"] * np.uint16(257))
    np.testing.assert_array_equal(data.curvature, cloud["x"] / 7, strict=True)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("x", np.pi * 100, "--voxel-size"),
        ("x", np.nan, "finite"),
        ("intensity", 0.5, "intensity.*--fields"),
        ("return_number", 16, "above 15"),
        ("n" * 33, 0, "32 bytes"),
    ],
)
def test_what_las_cannot_hold_is_refused(cloud, save, name, value, cause):
    with pytest.raises(InputError, match=cause):
        save("a.las", cloud.with_fields({name: np.full(len(cloud), value)}))


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("point_format", "offset"), [(3, 107), (6, 247)])
@pytest.mark.parametrize("count", [41, 2**32 - 1])
def test_a_header_that_promises_too_many_rows_is_refused(survey, load, suffix, point_format, offset, count):
    data = bytearray(survey(point_format, suffix).read_bytes())
    struct.pack_into("<I", data, offset, count)
    with pytest.raises(InputError, match="promises"):
        load("a" + suffix, data)


@pytest.mark.parametrize(
    ("number", "data", "expected"),
    [
        (2112, GEOGRAPHIC.encode(), True),
        (2112, f'PROJCS["UTM 17N",{GEOGRAPHIC}]'.encode(), False),
        (2112, f'COMPD_CS["with height",{GEOGRAPHIC},VERT_CS["EGM96"]]'.encode(), True),
        (2112, b'GEOGRAPHICCRS["WGS 84"]', True),
        (2112, f'COMPD_CS["Project (old)",{GEOGRAPHIC}]'.encode(), True),
        (2112, b'GEODCRS["WGS 84",CS[ellipsoidal,2]]', True),
        (2112, b'GEODCRS["WGS 84",CS[Cartesian,3]]', False),
        (34735, struct.pack("<8H", 1, 1, 0, 1, 1024, 0, 1, 2), True),
        (34735, struct.pack("<12H", 1, 1, 0, 2, 2048, 0, 1, 4326, 3072, 0, 1, 32617), False),
        (1, b"", False),
    ],
)
def test_degrees_are_told_from_the_crs(survey, number, data, expected):
    path = survey(records=[laspy.VLR("LASF_Projection", number, "", data)])
    assert formats.in_degrees(formats.read(path)) is expected
