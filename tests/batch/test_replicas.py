import hashlib
import lzma
from pathlib import Path

import numpy as np
import pytest
from originals import ORIGINALS, REGULAR, ROWS, WALK, lines

import o3d_nir
from o3d_nir.bitstream import index
from o3d_nir.bitstream.replica import chunks, making
from o3d_nir.errors import InputError, StreamError, UsageError

FAST = {"effort": "fast", "workers": 1}


def pack(name, data=None, **options):
    Path(name).write_bytes(ORIGINALS[name] if data is None else data)
    summary = o3d_nir.encode_file(name, f"{name}.nir", force=True, **FAST, **options)
    Path(name).unlink()
    return summary


@pytest.fixture
def never_verbatim(monkeypatch):
    monkeypatch.setattr(making, "verbatim_stream", lambda *_: None)


@pytest.mark.usefixtures("never_verbatim")
@pytest.mark.parametrize("tiles", [{}, {"tile_rows": 1100}])
@pytest.mark.parametrize("name", ORIGINALS)
def test_a_file_comes_back_byte_for_byte_under_its_own_name(name, tiles, monkeypatch):
    monkeypatch.setattr(making, "_STEP_CELLS", 4000)
    assert pack(name, **tiles).sha256 == hashlib.sha256(ORIGINALS[name]).hexdigest()
    assert o3d_nir.verify(f"{name}.nir", workers=1).exact_files == 1
    assert o3d_nir.decode_file(f"{name}.nir", workers=1).notes == ()
    assert Path(name).read_bytes() == ORIGINALS[name]


@pytest.mark.usefixtures("never_verbatim")
@pytest.mark.parametrize("name", REGULAR)
def test_regular_rows_cost_a_replica_nothing(name):
    pack(name)
    assert o3d_nir.info(f"{name}.nir").sections["replica"] < 450


@pytest.mark.usefixtures("never_verbatim")
def test_any_mixture_of_spellings_comes_back():
    forms = ["%.3f", "%+.3f", "%10.3f", "%.3e", "%r", "%g", "%09.4f", "%.0f.", "%.17g"]
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rows = [
            rng.choice(["", "", " ", "# a\n", "\n"])
            + " ".join(rng.choice(forms[: seed + 1], 3)) % tuple(row)
            + rng.choice(["\n", " \n", "\r\n"])
            for row in WALK[: rng.integers(5, 200)].tolist()
        ]
        pack("any.xyz", data := "".join(rows).encode())
        o3d_nir.decode_file("any.xyz.nir", workers=1)
        assert Path("any.xyz").read_bytes() == data


@pytest.mark.parametrize(
    "data",
    [b"1 2 3\n", lines("%.3f %.3f %.3f\n", WALK[:9]), lines("%r %r %r\n", np.tile(WALK[:700] / 7, (30, 1)))],
    ids=len,
)
def test_no_stream_is_much_larger_than_xz_makes_its_file(data):
    assert pack("a.xyz", data).bytes <= 1.02 * len(lzma.compress(data)) + 100
    o3d_nir.decode_file("a.xyz.nir", workers=1)
    assert Path("a.xyz").read_bytes() == data
    assert o3d_nir.decode("a.xyz.nir") == o3d_nir.read("a.xyz")
    assert o3d_nir.info("a.xyz.nir").rows == data.count(b"\n")


def test_labels_in_their_own_spelling_come_back():
    Path("station.labels").write_bytes(labels := b"".join(b"%02d \r\n" % (k % 9) for k in range(ROWS)))
    pack("station.txt", ORIGINALS["fixed.xyz"])
    Path("station.labels").unlink()
    o3d_nir.decode_file("station.txt.nir", workers=1)
    assert Path("station.labels").read_bytes() == labels


@pytest.mark.parametrize(
    "loss", [{"geometry_only": True}, {"max_error": 0.1}, {"any_order": True}, {"points_only": True}]
)
def test_what_was_given_up_is_not_kept(loss):
    assert pack("padding.pcd", **loss).sha256 is None
    assert "replica" not in o3d_nir.info("padding.pcd.nir").sections


def test_a_mesh_keeps_its_faces_or_is_refused():
    with pytest.raises(InputError, match=r"40 face.*--points-only"):
        pack("mesh.ply", quality=5)
    pack("mesh.ply")
    assert o3d_nir.decode_file("mesh.ply.nir", "a.pcd").notes == ("Only a .ply file gets 40 face.",)
    o3d_nir.encode_file("mesh.ply.nir", "again.nir", **FAST)
    assert Path(o3d_nir.decode_file("again.nir").path).read_bytes() == ORIGINALS["mesh.ply"]


def test_a_decoded_cloud_is_written_as_its_file_until_it_changes():
    pack("aligned.txt")
    o3d_nir.write("same.txt", cloud := o3d_nir.decode("aligned.txt.nir"))
    assert Path("same.txt").read_bytes() == ORIGINALS["aligned.txt"]
    cloud["x"][5] = 77
    o3d_nir.write("changed.txt", cloud)
    assert o3d_nir.read("changed.txt")["x"][5] == 77


@pytest.mark.usefixtures("never_verbatim")
@pytest.mark.parametrize("when", ["encoding", "decoding"])
def test_a_compressor_that_cannot_be_repeated_costs_only_the_bytes(when, monkeypatch):
    if when == "decoding":
        pack("uneven.copc.laz", ORIGINALS["uneven.laz"])
    monkeypatch.setattr(chunks, "compress_chunks", lambda *_: b"other")
    if when == "encoding":
        assert "bytes differ" in pack("uneven.copc.laz", ORIGINALS["uneven.laz"]).notes[-1]
    restored = o3d_nir.decode_file("uneven.copc.laz.nir", workers=1)
    assert (restored.path, restored.sha256) == ("uneven.plain.laz", None)
    assert "bytes differ" in restored.notes[0]
    np.testing.assert_allclose(o3d_nir.read(restored.path).positions, WALK)


def test_only_copc_is_named_so():
    pack("uneven.laz", max_error=0.1)
    with pytest.raises(InputError, match=r"name it a\.plain\.laz"):
        o3d_nir.decode_file("uneven.laz.nir", "a.copc.laz")


def test_long_steps_follow_the_chunks_and_are_checked(monkeypatch):
    monkeypatch.setattr(index, "_MOST_INLINE_BYTES", 100)
    pack("padding.pcd", tile_rows=1000)
    o3d_nir.decode_file("padding.pcd.nir", workers=1)
    assert Path("padding.pcd").read_bytes() == ORIGINALS["padding.pcd"]
    data = Path("padding.pcd.nir").read_bytes()
    with pytest.raises(StreamError, match="appendix"):
        o3d_nir.decode(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.usefixtures("never_verbatim")
@pytest.mark.parametrize("name", ["stations.xyz", "padding.pcd", "uneven.laz", "packed-0.pcd"])
def test_a_wrong_replica_under_a_sound_checksum_never_gives_a_wrong_file(name):
    from dataclasses import replace

    from o3d_nir.bitstream.container import Stream

    pack(name)
    stream, rng, refused = Stream.from_bytes(Path(f"{name}.nir").read_bytes()), np.random.default_rng(0), 0
    for _ in range(25):
        shared = bytearray(stream.sections[-1].shared)
        shared[rng.integers(8, min(len(shared), 400))] ^= 1 << rng.integers(8)
        sections = [*stream.sections[:-1], replace(stream.sections[-1], shared=bytes(shared))]
        Path("wrong.nir").write_bytes(replace(stream, sections=sections).to_bytes())
        try:
            if o3d_nir.decode_file("wrong.nir", name, force=True, workers=1).sha256:
                assert Path(name).read_bytes() == ORIGINALS[name]
        except StreamError:
            refused += 1
    assert refused > 12


def test_no_function_replaces_its_input():
    Path("a.xyz").write_bytes(ORIGINALS["fixed.xyz"])
    o3d_nir.encode_file("a.xyz", "a.nir", **FAST)
    Path("link.xyz").symlink_to("a.nir")
    for overwrite in (
        lambda: o3d_nir.encode_file("a.xyz", "a.xyz", force=True, **FAST),
        lambda: o3d_nir.encode_file("a.nir", "a.nir", force=True, quality=1, **FAST),
        lambda: o3d_nir.decode_file("a.nir", "link.xyz", force=True),
        lambda: o3d_nir.write("a.xyz", "a.xyz", force=True),
    ):
        with pytest.raises(UsageError, match="is the input"):
            overwrite()
