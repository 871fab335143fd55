from fractions import Fraction

import numpy as np
import pytest

from o3d_nir.bitstream.boxes import Box
from o3d_nir.codecs import priors
from o3d_nir.codecs.base import Job, Part
from o3d_nir.codecs.multiscale.color import ColorParameters
from o3d_nir.codecs.multiscale.color_encoder import MultiscaleColorEncoder
from o3d_nir.codecs.multiscale.geometry import GeometryParameters
from o3d_nir.codecs.multiscale.geometry_encoder import MultiscaleGeometryEncoder


def random_part(seed):
    """From one voxel to a solid block or a scatter across the largest box, anywhere."""
    rng = np.random.default_rng(seed)
    extent = rng.choice([1, 2, 9, 70, 5000, 2**20], 3)
    voxels = np.unique(rng.integers(0, extent, (rng.choice([1, 2, 600]), 3)), axis=0)
    voxels += rng.integers(-(2**40), 2**40, 3)
    return Part(Box.around(voxels), voxels)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("lossy", [False, True])
def test_geometry_decodes_to_what_the_encoder_says(seed, lossy):
    part = random_part(seed)
    coded = MultiscaleGeometryEncoder().encode([part], Job(seed * 0.43 if lossy else None, "fast"))
    decoded = GeometryParameters.from_bytes(coded.shared).decode(
        coded.payloads[0], part.box, len(coded.decoded[0])
    )
    assert np.array_equal(decoded, coded.decoded[0] if lossy else part.voxels)
    assert len(np.unique(decoded, axis=0)) == len(decoded) > 0


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("lossy", [False, True])
def test_extreme_colours_decode_to_what_the_encoder_says(seed, lossy):
    part = random_part(seed)
    rgb = np.random.default_rng(seed).choice(np.array([0, 1, 128, 255], np.uint8), part.voxels.shape)
    coded = MultiscaleColorEncoder().encode([part], [rgb], Job(seed * 0.8 - 4 if lossy else None, "fast"))
    decoded = ColorParameters.from_bytes(coded.shared).decode(coded.payloads[0], part.box, part.voxels)
    assert np.array_equal(decoded, coded.decoded[0] if lossy else rgb)


def test_cells_are_uneven_along_one_axis_at_most():
    for quality in np.linspace(0, 11, 60):
        assert sum(side.denominator > 1 for side in MultiscaleGeometryEncoder().pitch(quality)) <= 1
    assert MultiscaleGeometryEncoder().pitch(5) == (Fraction(4),) * 3


def test_the_priors_stay_under_two_megabytes():
    assert 0 < sum(path.stat().st_size for path in priors.FOLDER.glob("*.prior")) < 2_000_000
