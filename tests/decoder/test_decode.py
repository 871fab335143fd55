from dataclasses import replace

import pytest

import o3d_nir
from o3d_nir import StreamError
from o3d_nir.bitstream.container import Stream


@pytest.fixture(scope="module", params=[{}, {"quality": 3}], ids=["exact", "lossy"])
def data(request, ball):
    cloud = ball(9)
    return o3d_nir.encode(
        cloud.with_fields({"label": cloud["x"].astype("u2")}), effort="fast", **request.param
    )


def test_every_truncation_and_every_altered_byte_is_refused(data):
    altered = (data[:i] + bytes([data[i] ^ 1 << i % 8]) + data[i + 1 :] for i in range(len(data)))
    for damaged in (*(data[:size] for size in range(len(data))), *altered, data + b"\0"):
        with pytest.raises(StreamError):
            o3d_nir.decode(damaged)


def test_other_files_are_named():
    for bad, message in ((b"", "empty"), (b"ply\n", "not a .nir")):
        with pytest.raises(StreamError, match=message):
            o3d_nir.decode(bad)


def test_an_enormous_table_is_refused_before_it_is_allocated(data):
    stream = Stream.from_bytes(data)
    with pytest.raises(StreamError, match="limit"):
        o3d_nir.decode(replace(stream, chunks=[replace(stream.chunks[0], rows=2**22)] * 500).to_bytes())


def test_the_sections_of_info_add_up(data):
    info = o3d_nir.info(data)
    assert sum(info.sections.values()) == info.size == len(data)
    assert info.rows == len(o3d_nir.decode(data))
