from pathlib import Path

import numpy as np
import pytest

import o3d_nir
from o3d_nir.cloud import CHANNELS


@pytest.fixture
def painted(workspace, ball):
    """Makes scan.ply a red ball and scan.nir a blue one, and gives those two colours."""
    colors, cloud = [(255, 0, 0), (0, 0, 255)], ball()
    red, blue = (
        cloud.with_fields(
            {name: np.full(len(cloud), level, "u1") for name, level in zip(CHANNELS, color, strict=True)}
        )
        for color in colors
    )
    o3d_nir.write("scan.ply", red, force=True)
    Path("scan.nir").write_bytes(o3d_nir.encode(blue, effort="fast"))
    return colors
