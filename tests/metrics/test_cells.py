import numpy as np
import pytest
from scipy.spatial.distance import cdist

from o3d_nir.metrics.cells import CellIndex


@pytest.mark.parametrize("reach", [0, 0.7, 2, 50])
@pytest.mark.parametrize("whole", [False, True], ids=["scattered", "voxels"])
def test_what_it_finds_is_what_a_full_search_finds(reach, whole):
    points, queries = np.random.default_rng(0).uniform(-6, 6, (2, 400, 3)) + np.array([0, 4e6, 0])
    points, queries = (np.unique(points.round(), axis=0), queries.round()) if whole else (points, queries)
    distances, pairs = CellIndex.of(points, reach).nearest(queries, crowd=len(points))
    everything = cdist(queries, points)
    least, found = everything.min(axis=1), ~np.isnan(distances)
    assert distances[found] == pytest.approx(least[found])
    tied = (everything == least[:, None]) & found[:, None]
    assert sorted(pairs.T.tolist()) == np.argwhere(tied).tolist()
    assert found[least <= reach].all()


def test_a_crowded_cell_is_left_to_another_search():
    points = np.random.default_rng(0).random((1000, 3))
    distances, pairs = CellIndex.of(points, 5).nearest(points)
    assert np.isnan(distances).all() and not pairs.size
