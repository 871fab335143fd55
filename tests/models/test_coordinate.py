import pytest

import o3d_nir
from o3d_nir.fitting.loop import Schedule, fit

host = pytest.importorskip("open3d.ml.utils")


def build(name, **keys):
    o3d_nir.register()
    return host.get_module("model", name, "torch")(seed=0, **keys)


@pytest.mark.parametrize(("name", "count"), [("NIRGeometry", 305_921), ("NIRAttribute", 439_683)])
def test_a_model_without_keys_has_the_papers_size(name, count):
    assert sum(tensor.numel() for tensor in build(name).parameters()) == count


@pytest.mark.parametrize("name", ["NIRGeometry", "NIRAttribute"])
def test_a_registered_model_fits_a_cloud_with_its_own_penalty(name, ball):
    keys = {"width": 16, "hidden": 8, "frequencies": 3, "batch_size": 512, "sparsity": 0.1, "decay": "linear"}
    if name == "NIRGeometry":
        keys["partition_bits"] = (
            1  # the paper's 5 would cut so small a cloud into single voxels, all occupied
        )
    model, cloud = build(name, **keys), ball()
    batch = model.transform(model.preprocess(cloud))
    assert model.penalty.item() == pytest.approx(0.1 / len(cloud))
    fit(model, model.sampler(cloud), Schedule(300, 1e-2), seed=0)
    targets = batch[1]
    blind = model.distortion(targets.mean(0).logit().expand_as(targets), targets)
    assert model.distortion(model(batch), targets) < 0.15 * blind
