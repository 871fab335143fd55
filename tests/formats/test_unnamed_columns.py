"""Files that do not say which of their numbers are which."""

import io

import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.cloud import AXES, CHANNELS
from o3d_nir.errors import InputError, UsageError


def sweep(count=2400):
    """x, y, z and intensity along a scanner's ring."""
    rng, angle = np.random.default_rng(0), np.linspace(0, 19, count)
    reach = 12 + 4 * np.sin(5 * angle)
    return np.c_[
        reach * np.cos(angle), reach * np.sin(angle), rng.normal(-1.7, 0.05, count), rng.random(count)
    ]


def floats(table):
    return table.astype("<f4").tobytes()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("width", range(3, 9))
def test_a_bin_is_read_and_written_in_its_own_width(load, save, width, shuffled):
    rng = np.random.default_rng(1)
    table = np.c_[sweep(), rng.random((2400, 4))][:, :width].astype("<f4")
    table = rng.permutation(table) if shuffled else table
    cloud = load("a.bin", floats(table))
    np.testing.assert_array_equal(cloud.stack(cloud.fields), table)
    assert cloud.has_color == (width == 6)
    assert save("a.bin", cloud).read_bytes() == floats(table)


@pytest.mark.parametrize("count", [1, 2, 3, 6, 30, 2400])
@pytest.mark.parametrize("intensity", [0, 1])
def test_a_short_or_dark_scan_needs_no_option(load, count, intensity):
    assert len(load("a.bin", floats(sweep()[:count] * [1, 1, 1, intensity]))) == count


def test_beams_that_take_turns_are_not_one_row(load):
    low = sweep()
    high = low * [1.5, 1.5, -1, 1]
    assert len(load("a.bin", floats(np.c_[low, high]))) == 4800


def test_a_bin_in_doubt_is_whole_only_for_a_caller_that_keeps_the_rest(load, tmp_path):
    data = floats(np.random.default_rng(0).normal(size=(2400, 3)))
    with pytest.raises(InputError, match=r"how long a row is.*--columns"):
        load("a.bin", data, points_only=True)
    table = formats.open_table(tmp_path / "a.bin", keeps_rest=True)
    assert "--columns" in table.doubt
    assert floats(table.whole().stack(table.head.fields)) == data
    assert len(load("a.bin", data, columns=AXES)) == 2400


def test_a_scan_that_is_cut_within_a_row_is_refused_though_another_width_divides_it(tmp_path):
    (tmp_path / "a.bin").write_bytes(floats(sweep())[:-12])
    with pytest.raises(InputError, match="truncated"):
        formats.open_table(tmp_path / "a.bin", keeps_rest=True)


TABLE = np.array([[7, 1.5, 2.5, 3.5], [2, 4.5, 5.5, 6.5], [9, 7.5, 8.5, 9.5]])
TEXT = b"7 1.5 2.5 3.5\n2 4.5 5.5 6.5\n9 7.5 8.5 9.5\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.bin", floats(TABLE)), ("a.xyz", TEXT), ("a.npy", npy(TABLE)), ("a.npy", npy(TABLE.T.copy()))],
)
def test_given_names_are_used_and_the_file_comes_back(load, save, name, data):
    cloud = load(name, data, columns=["label", "y", "x", "z"])
    assert (cloud.positions[0].tolist(), cloud["label"].tolist()) == ([2.5, 1.5, 3.5], [7, 2, 9])
    assert save(name, cloud).read_bytes() == data
    with pytest.raises(InputError, match="--columns"):
        load(name, data, columns=[*AXES, "a", "b"])


@pytest.mark.parametrize("name", ["a.ply", "a.csv", "a.npy"])
def test_a_file_with_names_takes_no_others(cloud, save, name):
    with pytest.raises(InputError, match="names its own columns"):
        formats.read(save(name, cloud), columns=[*AXES, *CHANNELS])


def test_names_come_as_a_list(load):
    with pytest.raises(UsageError, match="list of names"):
        load("a.xyz", "1 2 3\n", columns="xyz")


def test_a_header_without_a_position_gives_way_to_names(load):
    assert load("a.csv", "a,b,c\n1,2,3\n", columns=["z", "y", "x"]).positions.tolist() == [[3, 2, 1]]


@pytest.mark.parametrize(("order", "planes"), [("C", (1,) * 4), ("F", ())])
def test_an_array_on_its_side_is_its_columns(load, save, tmp_path, order, planes):
    array = np.array(sweep(70_000).T, order=order)
    cloud = load("a.npy", npy(array))
    np.testing.assert_array_equal(cloud.positions, array[:3].T)
    storage = formats.open_table(tmp_path / "a.npy").storage
    assert (storage.start, storage.planes) == (128, planes)
    np.testing.assert_array_equal(np.load(save("a.npy", cloud)), array, strict=True)
    assert formats.read(save("a.npy", cloud.take(slice(5)))) == cloud.take(slice(5))


def test_an_array_that_may_lie_either_way_is_in_doubt(load):
    with pytest.raises(InputError, match=r"either axis.*--columns"):
        load("a.npy", npy(np.ones((5, 62))))


def test_unsorted_point_numbers_are_not_taken_for_x(load, tmp_path):
    with pytest.raises(InputError, match=r"point numbers.*--columns"):
        load("a.xyz", TEXT)
    guess = formats.open_table(tmp_path / "a.xyz", keeps_rest=True).whole()
    np.testing.assert_array_equal(guess.positions, TABLE[:, 1:])


@pytest.mark.parametrize("header", ["", "x, y, z\n"])
def test_decimal_commas_between_spaced_commas(load, save, header):
    cloud = load("a.csv", header + "1, 2, 3\n500051,18, -4,5, 14,416\n")
    assert cloud.positions.tolist() == [[1, 2, 3], [500051.18, -4.5, 14.416]]
    assert formats.read(save("a.csv", cloud)) == cloud


def test_a_space_after_some_commas_is_only_a_space(load):
    assert load("a.csv", "1.5,2.5,3.5, 10, 20, 30\n").colors.tolist() == [[10, 20, 30]]


@pytest.mark.parametrize(("name", "fields"), [("a.xyzrgb", CHANNELS), ("a.xyzn", ("nx", "ny", "nz"))])
def test_the_suffix_names_the_columns_whatever_their_values(load, save, name, fields):
    text = "1.5 2.5 3.5 0.6 0.8 0.0\n"
    cloud = load(name, text)
    assert cloud.stack(fields).tolist() == [[0.6, 0.8, 0]]
    assert save(name, cloud).read_text() == text
