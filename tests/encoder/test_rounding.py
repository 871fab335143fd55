import numpy as np
import pytest

from o3d_nir.cloud import DTYPES, bits
from o3d_nir.codecs.scan import form_search
from o3d_nir.encoder.rounding import rounded


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind in "iu"], ids=str)
@pytest.mark.parametrize("bound", [0.5, 1, 6, 100, 1e15])
def test_integers_stay_within_the_bound_and_their_range_on_one_step(dtype, bound):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    for low, high in ((limits.min, limits.max), (limits.max - 90, limits.max), (3, 31)):
        column = np.append(rng.integers(low, high, 300, dtype), np.array([low, high], dtype))
        moved = rounded(column, bound)
        before, after = column.astype(object), moved.astype(object)
        assert moved.dtype == dtype
        assert abs(after - before).max() <= bound
        assert low <= after.min() <= after.max() <= high
        assert not ((after - after.min()) % (2 * int(bound) + 1)).any()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("bound", [1e-12, 1e-4, 0.02, 3, 1e6, 1e15])
def test_floats_of_any_bits_stay_within_the_bound_and_keep_what_is_not_finite(dtype, bound):
    rng = np.random.default_rng(1)
    wild = np.frombuffer(rng.bytes(8000), dtype)
    for column in (wild, np.append(rng.normal(0, 9, 2000), [np.nan, np.inf, -np.inf, -0.0]).astype(dtype)):
        moved, finite = rounded(column, bound), np.isfinite(column)
        assert np.abs(moved[finite].astype(np.longdouble) - column[finite]).max() <= bound
        assert np.array_equal(bits(moved[~finite]), bits(column[~finite]))


@pytest.mark.parametrize(
    ("dtype", "centre", "bound"), [("f4", 0, 0.02), ("f4", 900, 3e-4), ("f8", 3e8, 1e-3), ("f8", 0, 1e-6)]
)
def test_the_scan_coder_finds_nearly_the_longest_step(dtype, centre, bound):
    column = (centre + np.random.default_rng(2).uniform(-4000, 4000, 3000) * bound).astype(dtype)
    assert np.ptp(form_search.choose(rounded(column, bound)).integers) < 1.25 * 4000


def test_whole_floats_stay_whole_and_a_coarser_grid_stays_as_it_is():
    whole = np.arange(256, dtype="f4")
    assert np.array_equal(np.unique(rounded(whole, 2)), whole[::5])
    thirds = np.resize(whole[:20] / 3, 400)
    assert np.array_equal(rounded(thirds, 0.1), thirds)
