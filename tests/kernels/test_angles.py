import numpy as np
import pytest

from o3d_nir.kernels import angles
from o3d_nir.kernels.jit import kernel


@kernel
def there_and_back(turns, found):
    for i, turn in enumerate(turns):
        cosine, sine = angles.cosine_sine(turn)
        found[i, 0], found[i, 1], found[i, 2] = cosine, sine, angles.azimuth(7 * cosine, 7 * sine)


def test_they_agree_with_the_c_library():
    turns = np.append(np.random.default_rng(0).uniform(-3, 3, 1000), np.arange(-3, 5) / 8)
    found = np.empty((len(turns), 3))
    there_and_back(turns, found)
    circle = np.exp(2j * np.pi * turns)
    assert found[:, 0] + 1j * found[:, 1] == pytest.approx(circle, abs=1e-12)
    assert np.exp(2j * np.pi * found[:, 2]) == pytest.approx(circle, abs=1e-11)
    assert np.abs(found[:, 2]).max() <= 0.5
