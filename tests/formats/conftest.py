import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.cloud import AXES, CHANNELS, Cloud


@pytest.fixture
def cloud():
    """Fifty coloured points on a quarter-unit grid."""
    rng = np.random.default_rng(0)
    positions = {axis: (rng.integers(-400, 400, 50) / 4).astype(np.float32) for axis in AXES}
    return Cloud(positions | {name: rng.integers(0, 256, 50, np.uint8) for name in CHANNELS})


@pytest.fixture
def load(tmp_path):
    """Reads text or bytes as a file of that name."""

    def load(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return formats.read(path, **options)

    return load


@pytest.fixture
def save(tmp_path):
    """Writes a cloud under that name, and gives the path."""

    def save(name, cloud):
        path = tmp_path / "out" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        formats.write(path, cloud, force=True)
        return path

    return save
