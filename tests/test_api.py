import math
from pathlib import Path

import pytest

import o3d_nir

pytestmark = pytest.mark.usefixtures("workspace")


def test_a_stream_is_read_from_bytes_or_a_file():
    cloud = o3d_nir.read("scan.ply")
    data = o3d_nir.encode("scan.ply", effort="fast")
    Path("A.NIR").write_bytes(data)
    assert o3d_nir.decode(bytearray(data)) == o3d_nir.decode("A.NIR") == o3d_nir.read("A.NIR") == cloud
    assert o3d_nir.info(data) == o3d_nir.info(Path("A.NIR"))
    assert o3d_nir.compare(cloud, "A.NIR").d1_psnr == math.inf


def test_the_bytes_are_those_of_the_command_line(cli):
    cli("encode scan.ply a.nir --quality 4 --effort fast")
    data = o3d_nir.encode(o3d_nir.read("scan.ply"), quality=4, overrides={"effort": "fast"})
    assert data == Path("a.nir").read_bytes()


def test_a_misspelt_option_names_the_right_one():
    with pytest.raises(o3d_nir.UsageError, match="did you mean color_quality"):
        o3d_nir.encode("scan.ply", colour_quality=3)
