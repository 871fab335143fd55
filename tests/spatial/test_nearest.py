import numpy as np
import pytest

from o3d_nir.kernels.keys import to_keys
from o3d_nir.spatial.nearest import nearest


@pytest.mark.parametrize("side", [6, 30, 400])
def test_distances_and_near_ties_equal_brute_force(side):
    rng = np.random.default_rng(side)
    queries, targets = (np.unique(rng.integers(0, side, (150, 3)), axis=0) for _ in range(2))
    squares = ((queries[:, None] - targets) ** 2).sum(axis=2)
    found = nearest(to_keys(queries), to_keys(targets))
    assert np.array_equal(found.squares, squares.min(axis=1))
    assert np.array_equal(squares[np.arange(len(queries)), found.target], found.squares)
    ties = np.argwhere((squares == found.squares[:, None]) & (squares < 49))
    assert set(map(tuple, ties)) <= set(zip(*found.pairs, strict=True))
