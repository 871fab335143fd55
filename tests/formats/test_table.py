"""Reading and writing in pieces."""

import tracemalloc

import laspy
import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.cloud import AXES, CHANNELS, Cloud, Source
from o3d_nir.errors import InputError, StreamError, UsageError
from o3d_nir.formats.table import Table

ASCII = {".ply": Source("ply", b'{"encoding":"ascii"}'), ".pcd": Source("pcd", b'{"encoding":"ascii"}')}
KINDS = [(suffix, Source()) for suffix in formats.SUFFIXES] + list(ASCII.items())


def scan(count, suffix, source):
    rng = np.random.default_rng(0)
    fields = {axis: (rng.integers(-9999, 9999, count) / 8).astype(np.float32) for axis in AXES}
    fields["intensity"] = rng.integers(0, 2000, count)
    if suffix != ".bin":
        fields |= {name: rng.integers(0, 256, count, np.uint8) for name in CHANNELS}
    if suffix != ".pts":
        fields["label"] = rng.integers(0, 9, count, np.uint32)
    if suffix in (".xyzrgb", ".xyzn"):
        fields = {axis: fields[axis] for axis in AXES}
    return Cloud(fields, source=source)


def joined(pieces):
    return pieces[0].with_fields(
        {name: np.concatenate([p[name] for p in pieces]) for name in pieces[0].fields}
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("suffix", "source"), KINDS)
def test_pieces_are_the_whole_file_both_ways(save, tmp_path, suffix, source):
    cloud = scan(70_001, suffix, source)
    path = save("a" + suffix, cloud)
    whole, table = formats.read(path), formats.open_table(path)
    np.testing.assert_array_equal(whole.positions, cloud.positions)
    assert (table.rows, table.head, table.head.source) == (len(cloud), whole.take(slice(0)), whole.source)
    for size in (9_999, 70_000):
        pieces = list(table.pieces(size))
        assert [len(piece) for piece in pieces] == [size] * (len(cloud) // size) + [len(cloud) % size]
        assert joined(pieces) == whole
    for rows in (len(cloud), None):
        folder = tmp_path / str(rows)
        folder.mkdir()
        cuts = (slice(0), slice(5), slice(5, 69_000), slice(69_000, None))
        assert formats.write_pieces(folder / path.name, map(cloud.take, cuts), rows) == len(cloud)
        assert contents(folder) == contents(path.parent)


@pytest.mark.parametrize("name", ["a.ply", "a.las", "a.txt", "a.bin", "a.npy", "a.pcd"])
def test_memory_does_not_follow_the_files_size(tmp_path, name, monkeypatch):
    monkeypatch.setattr("o3d_nir.formats.rows._SMALL_FILE_BYTES", 0)
    piece = scan(50_000, name[1:], Source())

    def peak(count):
        tracemalloc.start()
        formats.write_pieces(tmp_path / name, (piece for _ in range(count)), force=True)
        assert sum(map(len, formats.open_table(tmp_path / name).pieces(50_000))) == count * len(piece)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # imports and compiles
    assert peak(16) < 1.2 * peak(4)


def test_a_laz_of_many_batches_is_read_by_laspy(tmp_path):
    cloud = Cloud({axis: np.arange(900_000, dtype=np.int32) // step for step, axis in enumerate(AXES, 1)})
    formats.write_pieces(tmp_path / "a.laz", Table.of(cloud).pieces(100_000), len(cloud))
    np.testing.assert_array_equal(laspy.read(tmp_path / "a.laz").xyz, cloud.positions)
    np.testing.assert_array_equal(formats.read(tmp_path / "a.laz").positions, cloud.positions)


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("1 2 3 4 5 6", "x:i4 y:i4 z:i4 red:u1 green:u1 blue:u1"),
        ("1 2 3.5 4 5 256", "x:f8 y:f8 z:f8 red:u2 green:u2 blue:u2"),
        ("-0 2 3 -1 5000000000 nan", "x:f8 y:f8 z:f8 column_4:i4 column_5:i8 column_6:f8"),
        ("1 2 3 4 .5 9223372036854775809", "x:i4 y:i4 z:i4 column_4:i4 column_5:f8 column_6:u8"),
    ],
)
def test_the_last_row_of_a_text_still_decides_names_and_types(tmp_path, last, expected):
    (tmp_path / "a.xyz").write_text("1 2 3 4 5 6\n" * 100_000 + last)
    first, final = formats.open_table(tmp_path / "a.xyz").pieces(100_000)
    assert " ".join(f"{name}:{dtype.str[1:]}" for name, dtype in first.dtypes) == expected
    np.testing.assert_array_equal(final.stack(final.fields)[0], np.array(last.split(), float))


def test_the_last_piece_still_decides_a_written_type_or_header(tmp_path):
    first = scan(10, ".xyz", Source()).select(["intensity"])
    last = first.with_fields({"intensity": first["intensity"] + 2**31})
    formats.write_pieces(tmp_path / "a.ply", iter([first, last]), 20)
    assert formats.read(tmp_path / "a.ply")["intensity"].dtype == np.uint32
    fractions = first.select([]).with_fields(dict.fromkeys(CHANNELS, np.full(10, 0.25)))
    formats.write_pieces(
        tmp_path / "a.xyz", iter([fractions, fractions.with_fields({"red": first["x"] * np.ones(10)})]), 20
    )
    assert formats.read(tmp_path / "a.xyz").has_color


def test_the_counts_of_a_pts_fall_within_and_between_blocks(load, save):
    text = "".join(f"{count}\n" + "1.5 2.5 3.5\n" * count for count in (3, 65_533, 0, 5, 0))
    assert save("a.pts", load("a.pts", text)).read_text() == text


@pytest.mark.parametrize("name", ["a.laz", "velodyne/a.bin", "a.txt"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, StreamError])
def test_an_error_among_the_pieces_passes_through_and_leaves_nothing(tmp_path, name, error):
    def pieces():
        yield scan(70_000, ".bin", Source())
        raise error

    (tmp_path / "velodyne").mkdir()
    with pytest.raises(error):
        formats.write_pieces(tmp_path / name, pieces(), 80_000)
    assert list(tmp_path.rglob("*")) == [tmp_path / "velodyne"]


def test_pieces_that_contradict_their_count_or_each_other_are_refused(cloud, tmp_path):
    for rows, cause in ((49, "more than 49 rows"), (51, "only 50 of 51")):
        with pytest.raises(InputError, match=cause):
            formats.write_pieces(tmp_path / "a.ply", [cloud], rows)
    with pytest.raises(UsageError, match="same fields"):
        formats.write_pieces(tmp_path / "a.ply", [cloud, cloud.select([])])
    assert not any(tmp_path.iterdir())


def test_a_file_that_changes_between_passes_is_refused(cloud, save):
    table = formats.open_table(save("a.xyz", cloud))
    save("a.xyz", cloud.with_fields({"x": cloud["x"] / 3}))
    with pytest.raises(InputError, match="changed while"):
        table.whole()
