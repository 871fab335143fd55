"""What this release does with streams of later ones: "How the format may grow" in docs/format.md."""

import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest

import o3d_nir
from o3d_nir import NirError, StreamError, wire
from o3d_nir.bitstream import container
from o3d_nir.bitstream.boxes import ModelId, Task
from o3d_nir.bitstream.container import Loss, Section, Stream
from o3d_nir.bitstream.index import Bounds, Joiner
from o3d_nir.cloud import Source
from o3d_nir.codecs import plugins, priors
from o3d_nir.codecs.multiscale import occupancy
from o3d_nir.codecs.multiscale.network import Network, Prior
from o3d_nir.entropy.weights import Weights

from .forced import WholeRows, on_voxels, with_section


@pytest.fixture(scope="module")
def stream(ball):
    return Stream.from_bytes(on_voxels(ball(3), WholeRows()))


def with_header(stream, **changes):
    return replace(stream, header=replace(stream.header, **changes))


def with_header_bytes(stream, change):
    with patch.object(container.Header, "to_bytes", return_value=change(stream.header.to_bytes())):
        return stream.to_bytes()


def with_geometry(stream, **changes):
    return replace(stream, sections=[replace(stream.sections[0], **changes), *stream.sections[1:]]).to_bytes()


def as_tile(stream, path):
    with path.open("w+b") as body:
        joiner = Joiner(replace(stream.header, order=0), body)
        joiner.add(stream, Bounds((0, 0, 0), (9, 9, 9)))
        return joiner.head + b"".join(chunk.body for chunk in stream.chunks)


LATER = {
    "format version 2": lambda s, path: container.MAGIC + wire.uint(2) + b"laid out anew",
    "'msg', version 3": lambda s, path: with_geometry(s, model=ModelId("msg", 3)),
    "'flow', version 1": lambda s, path: with_geometry(s, model=ModelId("flow", 1)),
    "'Frames', version 3": lambda s, path: with_section(s, Section(7, ModelId("Frames", 3))).to_bytes(),
    "prior abcdef": lambda s, path: with_geometry(s, shared=b"\1\xab\xcd\xef" + s.sections[0].shared[4:]),
    "header options 128": lambda s, path: with_header_bytes(s, lambda old: old[:-1] + wire.uint(128)),
    "field type 12": lambda s, path: with_header_bytes(s, lambda old: old[:1] + b"\x1c" + old[2:]),
    "field name 14": lambda s, path: with_header_bytes(s, lambda old: old[:6] + b"\xe0" + old[7:]),
    "row order 14": lambda s, path: with_header(s, order=14).to_bytes(),
    "row order 15": lambda s, path: as_tile(with_header(s, order=15), path),
}


@pytest.mark.parametrize("need", LATER)
def test_what_a_later_release_adds_is_named_and_says_to_upgrade(need, stream, cli, tmp_path):
    path = tmp_path / "later.nir"
    path.write_bytes(LATER[need](stream, path))
    for function in (o3d_nir.decode, o3d_nir.info, o3d_nir.read, o3d_nir.preview):
        with pytest.raises(StreamError, match=f"{need}, .* upgrade o3d-nir$"):
            function(path)
    for command in (f"decode {path} {path}.ply", f"info {path}", f"view {path} --png {path}.png"):
        assert f"{need}, which this release lacks; upgrade o3d-nir" in cli(command, 1).err
    assert list(tmp_path.iterdir()) == [path]


def test_a_skippable_section_is_passed_over_and_listed(stream):
    data = with_section(stream, Section(7, ModelId("mesh", 2), b"shared", True), b"faces").to_bytes()
    assert o3d_nir.decode(data) == o3d_nir.decode(stream.to_bytes())
    assert "extension: mesh 2" in o3d_nir.info(data).models


def test_no_part_of_the_table_is_skippable(stream):
    with pytest.raises(StreamError, match="damaged"):
        o3d_nir.decode(with_section(stream, Section(Task.FIELDS, ModelId("more", 1), b"", True)).to_bytes())


def test_an_unknown_loss_is_still_a_loss(stream):
    data = with_header(stream, losses=Loss.COLOR | 64).to_bytes()
    assert o3d_nir.info(data).losses == ("color", "other")


@pytest.mark.parametrize("source", [Source("e57", b"\0\1"), Source("ply", b'{"later":[1]}')])
def test_unknown_notes_on_the_source_do_not_stand_in_the_way(stream, source, tmp_path):
    (tmp_path / "in.nir").write_bytes(with_header(stream, source=source).to_bytes())
    o3d_nir.decode_file(tmp_path / "in.nir", tmp_path / "out.ply", workers=1)
    assert o3d_nir.read(tmp_path / "out.ply") == o3d_nir.decode(stream.to_bytes())


def test_another_package_cannot_take_a_name_that_is_kept_for_later_models():
    with patch.object(plugins, "_entry_points") as points, pytest.raises(NirError, match="another name"):
        points().select.return_value = [points]
        plugins.load("flow")


def test_a_second_prior_for_a_role_leaves_earlier_streams_readable(stream, ball, tmp_path, monkeypatch):
    old = Network.shipped(occupancy.ROLE).prior
    folder = shutil.copytree(priors.FOLDER, tmp_path / "priors")
    path = Prior(old.role, Weights(old.weights.levels, old.weights.divisor + 1)).save(folder)
    with monkeypatch.context() as later:
        later.setattr(priors, "FOLDER", folder)
        later.setitem(priors.CURRENT, "occupancy", path.stem.removeprefix("occupancy-"))
        newer = on_voxels(ball(3), WholeRows())
        assert o3d_nir.decode(newer) == o3d_nir.decode(stream.to_bytes()) == ball(3)
    with pytest.raises(StreamError, match="upgrade o3d-nir"):
        o3d_nir.decode(newer)
