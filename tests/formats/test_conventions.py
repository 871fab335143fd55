"""A converted file is right in its format's usual readers."""

import struct

import laspy
import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.cloud import AXES, CHANNELS
from o3d_nir.formats.las_header import EXTRA_BYTES

# Longer than a line that Open3D reads, and with blanks wherever it may be cut.
WKT = f'PROJCS["Made up",GEOGCS["{"a b " * 400}",AUTHORITY["EPSG","4269"]],AUTHORITY["EPSG","2992"]]'
GEOTIFF = {
    34735: struct.pack(
        "<20H", 1, 1, 0, 4, 1024, 0, 1, 1, 1026, 34737, 5, 0, 3072, 0, 1, 2992, 3078, 34736, 1, 0
    ),
    34736: struct.pack("<d", 43.5),
    34737: b"Mine|",
}


@pytest.fixture
def open3d():
    return pytest.importorskip("open3d")


@pytest.fixture
def survey(tmp_path):
    """The path of a LAS file of three points, with these records, extra bytes and values."""

    def survey(records=(), extras=(), point_format=3, **values):
        header = laspy.LasHeader(point_format=point_format)
        header.vlrs.extend(laspy.VLR("LASF_Projection", n, "", data) for n, data in dict(records).items())
        header.add_extra_dims(list(extras))
        data = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(3, header=header))
        data.xyz = [[412306.85, 5213418.94, 1], [412307, 5213419, 2], [412308, 5213420, 3]]
        for name, column in values.items():
            data.points.array[name] = column
        data.write(tmp_path / "survey.las")
        return tmp_path / "survey.las"

    return survey


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".pts", ".xyzrgb"])
@pytest.mark.parametrize(("factor", "dtype"), [(1, "u2"), (257, "u2"), (1 / 255, "f4")])
def test_open3d_shows_colour_of_any_depth(open3d, cloud, save, suffix, factor, dtype):
    deep = cloud.with_fields({name: (cloud[name] * float(factor)).astype(dtype) for name in CHANNELS})
    path = save("a" + suffix, deep)
    np.testing.assert_allclose(open3d.io.read_point_cloud(path).colors, cloud.colors / 255, atol=1e-7)
    assert list(formats.read(path).fields) == list(cloud.fields)


@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
def test_colour_that_8_bits_round_is_kept_in_full_too(open3d, survey, save, suffix):
    path = save("a" + suffix, formats.read(survey(red=[0, 30000, 65535])))
    assert (np.asarray(open3d.io.read_point_cloud(path).colors)[:, 0] * 255).round().tolist() == [0, 117, 255]
    assert formats.read(path)["red_full"].tolist() == [0, 30000, 65535]


def test_colour_in_the_upper_byte_is_that_byte(survey, save):
    back = formats.read(save("a.ply", formats.read(survey(red=[256, 200 << 8, 255 << 8]))))
    assert (back["red"].tolist(), "red_full" in back.fields) == ([1, 200, 255], False)


def test_las_keeps_its_own_8_bit_colour(survey, save):
    assert laspy.read(save("a.laz", formats.read(survey(red=[1, 2, 255])))).red.tolist() == [1, 2, 255]


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".xyzn"])
@pytest.mark.parametrize("names", ["nx ny nz", "normal_x normal_y normal_z", "NormalX NormalY NormalZ"])
def test_open3d_finds_normals_of_any_name(open3d, load, save, suffix, names):
    path = save("a" + suffix, load("a.txt", f"x y z {names}\n1.5 2 3 0.6 0.8 0.0\n"))
    assert np.asarray(open3d.io.read_point_cloud(path).normals).tolist() == [[0.6, 0.8, 0]]


@pytest.mark.parametrize(("x", "encoding"), [(1.5, b"binary"), (5213418.94, b"ascii")])
def test_open3d_reads_float64_positions_from_pcd(open3d, load, save, x, encoding):
    path = save("a.pcd", load("a.xyz", f"{x} 2 3\n"))
    assert np.asarray(open3d.io.read_point_cloud(path).points).tolist() == [[x, 2, 3]]
    assert b"DATA " + encoding in path.read_bytes()


@pytest.mark.parametrize("suffix", [".pcd", ".ply", ".csv", ".npy"])
def test_fields_r_g_b_do_not_become_the_colour(cloud, save, suffix):
    both = cloud.with_fields({name[0]: 255 - cloud[name] for name in CHANNELS})
    back = formats.read(save("a" + suffix, both))
    np.testing.assert_array_equal(back.stack(both.fields), both.stack(both.fields))


def test_no_data_becomes_nan(survey, save):
    extras = [
        laspy.ExtraBytesParams("height", "i2", offsets=[10], scales=[0.5], no_data=[-32768]),
        laspy.ExtraBytesParams("tree", "u2", no_data=[65535]),
    ]
    cloud = formats.read(survey(extras=extras, height=[2, -32768, 4], tree=[65535, 0, 7]))
    array = np.load(save("a.npy", cloud))
    np.testing.assert_array_equal([array["height"], array["tree"]], [[11, np.nan, 12], [np.nan, 0, 7]])
    assert formats.read(save("a.las", cloud)) == cloud


def test_two_records_of_extra_bytes_are_read_and_become_one(survey, load, save):
    extras = [laspy.ExtraBytesParams("first", "u1"), laspy.ExtraBytesParams("second", "i2")]
    data = survey(extras=extras, first=[1, 2, 3], second=[-4, 5, 6]).read_bytes()
    record, at = struct.pack("<2x16sHH32x", *EXTRA_BYTES, 192), 227 + 54
    split = bytearray(data[:227] + record + data[at : at + 192] + record + data[at + 192 :])
    struct.pack_into("<II", split, 96, 227 + 2 * (54 + 192), 2)
    cloud = load("a.las", split)
    assert laspy.read(save("a.las", cloud)).second.tolist() == [-4, 5, 6]
    assert list(laspy.read(save("a.las", cloud.select(["second"]))).point_format.extra_dimension_names) == [
        "second"
    ]


@pytest.mark.parametrize("point_format", [4, 5])
def test_laszip_reads_wave_packets(survey, save, point_format):
    pytest.importorskip("laszip")
    path = survey(point_format=point_format, wavepacket_offset=[60, 316, 9000], wavepacket_size=256)
    back = laspy.read(save("a.laz", formats.read(path)), laz_backend=laspy.LazBackend.Laszip)
    assert back.points.array.tobytes() == laspy.read(path).points.array.tobytes()


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".xyz"])
@pytest.mark.parametrize("records", [{2112: WKT.encode() + b"\0"}, GEOTIFF], ids=["wkt", "geotiff"])
def test_the_crs_goes_through_comments_and_back(open3d, survey, save, suffix, records):
    cloud = formats.read(survey(records)).select([])
    path = save("a" + suffix, cloud)
    np.testing.assert_allclose(open3d.io.read_point_cloud(path).points, cloud.positions, rtol=1e-15)
    between = formats.read(path)
    again = save("a.las", between)
    for source in (cloud.source, between.source, formats.read(again).source):
        assert (formats.crs(source), formats.crs_data(source)) == (
            "EPSG:2992",
            formats.crs_data(cloud.source),
        )
    header = laspy.read(again).header
    assert {r.record_id: r.record_data_bytes().rstrip(b"\0") for r in header.vlrs} == {
        number: data.rstrip(b"\0") for number, data in records.items()
    }
    assert (header.global_encoding.wkt, header.point_format.id) == (
        (True, 6) if 2112 in records else (False, 0)
    )


def test_a_crs_without_a_code_has_its_name_and_keeps_its_degrees(survey, save):
    cloud = formats.read(survey({2112: b'GEOGCS["Local sphere",\n  DATUM["d",AUTHORITY["EPSG","6326"]]]'}))
    back = formats.read(save("a.ply", cloud.select(AXES)))
    assert (formats.crs(back.source), formats.in_degrees(back)) == ("Local sphere", True)


def test_a_cloud_without_a_crs_names_none(cloud, survey):
    for source in (cloud.source, formats.read(survey()).source):
        assert (formats.crs(source), formats.crs_data(source)) == ("", b"")
