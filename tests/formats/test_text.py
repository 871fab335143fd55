from dataclasses import replace

import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.cloud import AXES, CHANNELS
from o3d_nir.errors import InputError

CLEAN = "x,y,z,intensity\n1.5,2.25,-3.0,7\n4.5,5.75,6.0,8\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " ").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n# note\n"),
        "Bridge 7, east side\n\n" + CLEAN,
        "Origin,100,200,300\nScan 12 03 2024\n" + CLEAN,
        CLEAN.replace("x,y,z", "E,N,Z"),
        CLEAN.replace("x,y,z", "//X,Y,Z"),
        CLEAN.replace("x,y,z", "Easting (m),Northing (m),Elevation (m)"),
        CLEAN.replace("intensity\n", "intensity\nm,m,m,\n"),
        '"x","y","z","intensity"\n"1,5","2,25","-3,0","7"\n"4,5","5,75","6,0","8"\n',
        "1.5 2.25 -3 7\n4.5 5.75 6 8\n",
        "# Fields: x y z\n1.5 2.25 -3 7\n4.5 5.75 6 8\n",
        "# Fields: " + CLEAN.replace(",", " "),
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one_and_are_written_back(load, save, text):
    cloud = load("a.csv", text)
    assert cloud == load("clean.csv", CLEAN)
    assert cloud.stack(cloud.fields).tolist() == [[1.5, 2.25, -3, 7], [4.5, 5.75, 6, 8]]
    assert formats.read(save("a.csv", cloud)) == cloud


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "20.620 40.276 -1.999 -1031 127 141 154\n20.360 40.375 -2.400 -1083 139 151 165\n"),
        ("a.pts", "2\n1 2 3 9 1 2 3\n4 5 6 9 1 2 3\n1\n7 8 9 9 1 2 3\n"),
        ("a.pts", "0\n"),
        ("a.csv", "Survey\r\n//X;Y;Z;R;G;B\r\n1,50;2,00;-0,00;1;2;3\r\n"),
        ("a.csv", "id,x,y,z,time,hash\n1,0.1,-0,1e-07,-1700000000000000001,18446744073709551615\n"),
        ("a.csv", "x,y,z,400,500,600\n1,2,3,4,5,6\n"),
        ("a.txt", "x y z label\n1 2 3 4\n"),
        ("a.xyz", "x y z\n"),
        ("a.csv", "x,y,z,H\udcf6he\n1,2,3,4\n"),
        ("a.txt", "-2.39 -10.4 3 1\r\n-2.379 -10.0625 0.5 2"),
        ("a.txt", "1 2 3 4\n# x y z label\n"),
        ("a.xyz", "# note\n" * 300 + "1 2 3\n"),
    ],
)
def test_a_file_comes_back_byte_for_byte(load, save, name, text):
    data = text.encode(errors="surrogateescape")
    assert save(name, load(name, data)).read_bytes() == data


def test_seven_columns_are_intensity_and_colour_in_a_scanners_format(load):
    cloud = load("a.txt", "1 2 3.5 9 1 2 3\n")
    assert [(name, dtype.str[1:]) for name, dtype in cloud.dtypes] == list(
        zip((*AXES, "intensity", *CHANNELS), ["f8"] * 3 + ["i4"] + ["u1"] * 3, strict=True)
    )


@pytest.mark.parametrize("spelling", ["%.18e", "%.20f", "%.17g", "%.0f"])
def test_floats_printed_with_too_many_digits_are_read(load, spelling):
    values = [0.1, 1700000000.1234567, 3.4e38] if spelling != "%.0f" else [1e17, 2.0**70, -3.4e38]
    assert load("a.xyz", " ".join(spelling % value for value in values)).positions.tolist() == [values]


def test_a_fraction_far_below_whole_numbers_survives(load):
    assert load("a.xyz", "1 2 3 4\n" * 70_000 + "1 2 3 4.5\n")["intensity"][-2:].tolist() == [4, 4.5]


def test_an_empty_cell_is_nan_even_in_the_first_row(load):
    np.testing.assert_array_equal(
        load("a.csv", "x,y,z\n1,,3\n4,5,NA\n").positions, [[1, np.nan, 3], [4, 5, np.nan]]
    )


def test_a_column_of_words_is_dropped_only_when_asked(load):
    text = 'name,x,y,z\n"peg, north",1,2,3\n'
    with pytest.raises(InputError, match=r"column name, with text.*--points-only"):
        load("a.csv", text)
    assert load("a.csv", text, points_only=True).positions.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "1,2\n", "line 4 has 2 values instead of 4"),
        (CLEAN + "1,2,3,4,5\n", "line 4 has more values"),
        (CLEAN + "#REF!,2,3,4\n", "line 4 holds '#REF!'"),
        ("1 2 3\n4 5 6 7\n", "line 2 has 4 values instead of 3"),
        ("1.5 2.5\n1 2 3\n", "line 1 is neither"),
        ("id,a,b,c\n1,2,3,4\n", "names no x, y and z"),
        ("0,1,2\n0.5,0.5,0.5\n", "names no x, y and z"),
        (",0,1,2\n0,0.5,0.5,0.5\n", "names no x, y and z"),
        ("1,5.5,6.5,7.5\n2,5.1,6.1,7.1\n3,5.2,6.2,7.2\n", "point numbers; add a header"),
        ("x,y,z,t\n1,2,3,1700000000.123456789\n", "column t holds 1700000000.123456789.*would round"),
        ("x,y,z,t\n1,2,3,9007199254740993\n1,2,3,\n", "line 2 holds 9007199254740993.*would round"),
        ("1 2 3 123456789012345678901234\n", "would round"),
        ("1,234\t2,345\t3\n", "decimals or thousands"),
        ("1.234;2,5;3\n", "one decimal mark"),
        ("3\n1 2 3\n", "promises 3 rows and it holds 1"),
        ("1\n1 2 3\n1 2 3\n", "more than the 1 rows"),
        ("x;y;z\n1,5;4.012.345,25;3\n", "line 2 holds '4.012.345,25'.*no grouping"),
        ("x,y,z,code\n1,2,3,kerb\n", "column code, with text such as 'kerb'"),
        pytest.param("1 2 3\n" + "7" * 3_000_000, "line 2 has over", id="endless line"),
        pytest.param("# note\n" * 11_000 + "1 2 3\n", "over 10,000 lines of comments", id="endless comment"),
        ("just words\n", "not a table of points"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_or_ambiguous_file_is_refused_by_its_cause(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load("a.txt", text)


def test_a_header_is_written_only_where_a_reader_needs_it(cloud, save):
    assert save("a.xyz", cloud).read_text()[0] in "-0123456789"
    assert save("a.xyz", cloud.select(["blue"])).read_text().startswith("x y z blue\n")
    assert save("a.pts", cloud).read_text().startswith("50\n")
    assert save("a.xyz", cloud.with_fields({"x": np.arange(50)})).read_text().startswith("x y z ")


@pytest.mark.parametrize("title", ["Bridge east side", "# y x z"])
def test_a_title_does_not_become_the_header_of_fewer_columns(load, save, title):
    cloud = load("a.xyz", f"{title}\n1 2 3 4\n").select([])
    path = save("a.xyz", cloud)
    assert formats.read(path) == cloud
    assert path.read_text().startswith(title)


def test_a_name_with_a_no_break_space_stays_one_name(cloud, save):
    named = cloud.select([]).with_fields({"top\xa0soil": cloud["red"]})
    assert list(formats.read(save("a.xyz", named)).fields) == list(named.fields)


def test_a_name_that_a_spreadsheet_would_run_is_written_as_text(cloud, save):
    path = save("a.csv", cloud.select([]).with_fields({"=SUM(1,2)": cloud["red"]}))
    assert path.read_text().startswith('x,y,z,"\'=SUM(1,2)"\n')
    assert "=SUM(1,2)" in formats.read(path).fields


def test_fixed_decimals_and_scans_give_way_when_they_become_false(load, save):
    cloud = load("a.pts", "1\n1.0 2.0 3.0\n1\n4.0 5.0 6.0\n")
    moved = replace(cloud.with_fields({"x": cloud["x"] + 0.125}), source=formats.reordered(cloud.source))
    assert save("a.pts", moved).read_text() == "2\n1.125 2.0 3.0\n4.125 5.0 6.0\n"


def test_a_longitude_is_in_degrees(load):
    assert formats.in_degrees(load("a.csv", "Lat,Lon,Alt\n47.1,8.5,400\n"))
    assert formats.in_degrees(load("a.pcd", "FIELDS lon lat alt\nPOINTS 1\nDATA ascii\n8.5 47.1 400\n"))
    assert not formats.in_degrees(load("a.csv", CLEAN))


def test_a_capitalised_intensity_is_the_intensity(load, save):
    text = "X,Y,Z,Intensity\n1,2,3,4\n"
    cloud = load("a.csv", text)
    assert save("a.csv", cloud).read_text() == text
    assert formats.read(save("a.las", cloud))["intensity"].tolist() == [4]
