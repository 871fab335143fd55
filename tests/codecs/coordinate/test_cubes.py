import numpy as np
import pytest

from o3d_nir.bitstream.boxes import Box
from o3d_nir.codecs.coordinate import cubes
from o3d_nir.errors import StreamError


def sphere(radius):
    directions = np.random.default_rng(0).normal(size=(100_000, 3))
    return np.rint(radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.int64)


@pytest.mark.parametrize(
    ("voxels", "bits"),
    [
        (sphere(100), 3),
        (np.array([[-5, 2**30, 7]]), 6),
        (np.random.default_rng(0).integers(-(2**19), 2**19, (300, 3)), 0),
    ],
    ids=["surface", "one voxel", "scattered"],
)
def test_cubes_come_back(voxels, bits):
    occupied, box = cubes.cubes_of(voxels, bits), Box.around(voxels)
    assert np.array_equal(occupied, np.unique(voxels >> bits, axis=0))
    assert np.array_equal(cubes.decode(cubes.encode(occupied, box, bits), box, bits, len(occupied)), occupied)


def test_a_surface_costs_under_two_bits_a_cube():
    voxels = sphere(200)
    occupied = cubes.cubes_of(voxels, 4)
    assert 8 * len(cubes.encode(occupied, Box.around(voxels), 4)) < 2 * len(occupied)


def test_an_octree_that_outgrows_its_chunk_is_stopped():
    with pytest.raises(StreamError, match="cubes"):
        cubes.decode(b"", Box((0, 0, 0), (2**20 - 1,) * 3), 0, most=1000)
