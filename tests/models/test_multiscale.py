import pytest

import o3d_nir
from o3d_nir.demo import knot
from o3d_nir.fitting.loop import Schedule, fit

host = pytest.importorskip("open3d.ml.utils")


@pytest.mark.parametrize("name", ["MultiscaleGeometry", "MultiscaleAttribute"])
def test_a_registered_model_learns_from_its_own_batches(name):
    o3d_nir.register()
    model = host.get_module("model", name, "torch")(seed=0)
    data = model.preprocess(knot(48))
    batch = model.transform(data)
    before = model.get_loss(model(batch), batch).item()
    fit(model, model.sampler(data["cloud"]), Schedule(40, 1e-3), seed=0)
    assert model.get_loss(model(batch), batch).item() < before
