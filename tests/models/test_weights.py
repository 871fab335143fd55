"""The pipeline codes with the weights that a registered model holds."""

import pytest
import torch

import o3d_nir
from o3d_nir.demo import knot

host = pytest.importorskip("open3d.ml.utils")
pytestmark = pytest.mark.usefixtures("workspace")

TINY = {"steps": 8, "batch_size": 64, "width": 12, "hidden": 6}
CLOUD = knot(48)


def pipeline(name, **keys):
    o3d_nir.register()
    model = host.get_module("model", name, "torch")(
        seed=0, **(TINY if name.startswith("NIR") else {}), **keys
    )
    rate = {"color_quality": 5} if "Attribute" in name else {"quality": 5}
    return host.get_module("pipeline", "PointCloudCompression", "torch")(
        model, effort="fast", workers=1, **rate
    )


@torch.no_grad()
def perturb(tensors):
    generator = torch.Generator().manual_seed(0)
    for tensor in tensors:
        tensor += (
            0.02
            * torch.randn(tensor.shape, generator=generator)
            * (torch.rand(tensor.shape, generator=generator) < 0.01 + 50 / tensor.numel())
        )


@pytest.mark.parametrize("name", ["MultiscaleGeometry", "MultiscaleAttribute", "NIRGeometry", "NIRAttribute"])
def test_perturbed_weights_change_the_stream_which_still_decodes(name):
    run = pipeline(name)
    before = run.run_inference(CLOUD)["stream"]
    assert run.run_inference(CLOUD)["stream"] == before
    perturb(run.model.parameters())
    after = run.run_inference(CLOUD)
    assert after["stream"] != before
    assert o3d_nir.decode(after["stream"]) == after["cloud"]
    with torch.no_grad():
        next(run.model.parameters()).fill_(torch.nan)
    with pytest.raises(o3d_nir.UsageError, match="not finite"):
        run.run_inference(CLOUD)


def test_every_tensor_of_the_default_models_reaches_the_stream():
    run = pipeline("MultiscaleGeometry", attribute={"name": "MultiscaleAttribute"})
    streams = [run.run_inference(CLOUD)["stream"]]
    assert streams[0] == o3d_nir.encode(CLOUD, quality=5, effort="fast")
    used = [tensor for name, tensor in run.model.named_parameters() if "exact_color" not in name]
    for tensor in used:
        with torch.no_grad():
            tensor.view(-1)[0] += 0.1
        streams.append(run.run_inference(CLOUD)["stream"])
    assert len(set(streams)) == len(used) + 1 == 13
    assert o3d_nir.info(streams[-1]).models == ("geometry: msg 2", "color: msc 2")


def test_the_papers_registered_module_is_the_one_that_is_stored():
    from o3d_nir.bitstream.container import Stream
    from o3d_nir.codecs.coordinate.geometry import CoordinateGeometry

    run = pipeline("NIRGeometry")
    shared = Stream.from_bytes(run.run_inference(CLOUD)["stream"]).sections[0].shared
    stored = CoordinateGeometry.from_bytes(shared).field.network.weights
    for tensor, level in zip(run.model.parameters(), stored.levels, strict=True):
        assert torch.equal((tensor.detach() * stored.divisor).round().long(), torch.from_numpy(level))
