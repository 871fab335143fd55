import pytest

import o3d_nir
from o3d_nir.demo.sample import knot
from o3d_nir.networks.fitting import Schedule, fit

host = pytest.importorskip("open3d.ml.utils")


def build(name, **keys):
    o3d_nir.register()
    return host.get_module("model", name, "torch")(seed=0, **keys)


@pytest.mark.parametrize(("name", "count"), [("NIRGeometry", 305_921), ("NIRAttribute", 439_683)])
def test_a_model_without_keys_has_the_papers_size(name, count):
    assert sum(tensor.numel() for tensor in build(name).parameters()) == count


@pytest.mark.parametrize("name", ["NIRGeometry", "NIRAttribute"])
def test_a_registered_model_fits_a_cloud_with_its_own_penalty(name):
    model, cloud = build(name, width=16, hidden=8, frequencies=4, batch_size=512, sparsity=0.5), knot(48)
    batch = model.transform(model.preprocess(cloud))
    assert model.penalty.item() == pytest.approx(0.5 / len(cloud))
    before = model.get_loss(model(batch), batch).item()
    fit(model, model.sampler(cloud), Schedule(300, 1e-2), seed=0)
    assert model.get_loss(model(batch), batch).item() < 0.95 * before
