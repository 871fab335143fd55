from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from o3d_nir.errors import UsageError
from o3d_nir.points2pix.networks.boxes import close_ups, inside
from o3d_nir.points2pix.networks.convolutions import Down, InstanceNorm, Up
from o3d_nir.points2pix.networks.design import Design, DiscriminatorDesign, GeneratorDesign
from o3d_nir.points2pix.networks.discriminator import PatchGAN
from o3d_nir.points2pix.networks.gan import (
    Batch,
    ConditionalGAN,
    Conditions,
    Optimizer,
    discriminator_loss,
    structure_loss,
)
from o3d_nir.points2pix.networks.pointnet import PointNet, PooledMLP
from o3d_nir.points2pix.networks.step import Trainer

SMALL = Design(
    generator=GeneratorDesign((8,) * 5, pointnet=(8, 16)), discriminator=DiscriminatorDesign((4,) * 4)
)


@pytest.fixture
def batch():
    torch.manual_seed(0)
    given = Conditions(torch.randn(2, 20, 3), torch.rand(2, 32, 32, 3))
    return Batch(given, torch.rand(2, 32, 32, 3) * 2 - 1, torch.tensor([[-0.5, -0.25, 0.5, 0.75]] * 2))


def drawn(network, given, seed=0):
    torch.manual_seed(seed)
    return network.eval()(given)


@pytest.mark.parametrize(
    ("variant", "reads"), [("full", [True, True]), ("unet", [False, True]), ("pointnet", [True, False])]
)
def test_each_variant_reads_its_own_conditions(batch, variant, reads):
    network, (points, image) = ConditionalGAN(replace(SMALL, variant=variant)), batch.conditions
    changed = Conditions(points * 3, image), Conditions(points, 1 - image)
    assert [
        not torch.equal(drawn(network, batch.conditions), drawn(network, one)) for one in changed
    ] == reads


def test_dropout_is_the_noise_outside_training_too(batch):
    network = ConditionalGAN(SMALL)
    assert not torch.equal(drawn(network, batch.conditions, 0), drawn(network, batch.conditions, 1))


def test_pointnet_ignores_the_order_of_points_and_learns_its_transform():
    network, points = PointNet((8, 16)), torch.randn(2, 30, 3)
    assert torch.allclose(network(points), network(points[:, torch.randperm(30)]), atol=1e-6)
    network(points).sum().backward()
    assert network.transform[-1].weight.grad.any()


def test_pooling_matches_a_plain_maximum_with_its_gradients():
    network, points = PooledMLP((8, 8, 16)), torch.randn(2, 30, 3, requires_grad=True)
    ours, plain = network(points), network.last(network.hidden(points)).amax(1)
    inputs = [points, *network.parameters()]
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(one.square().sum(), inputs) for one in (ours, plain)))


@pytest.mark.parametrize("build", [lambda: Down(5, 6), lambda: Up(5, 6, 4), lambda: Up(5, 6, 2)])
def test_the_matrix_product_matches_torchs_convolution_with_its_gradients(build, monkeypatch):
    layer, pictures = build(), torch.randn(2, 5, 4, 4, requires_grad=True)
    plain = layer(pictures)
    monkeypatch.setattr("o3d_nir.points2pix.networks.convolutions._MANY_WEIGHTS", 0)
    ours, inputs = layer(pictures), [pictures, *layer.parameters()]
    assert type(ours.grad_fn) is not type(plain.grad_fn)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(one.sin().sum(), inputs) for one in (ours, plain)))


def test_instance_norm_matches_torchs():
    pictures = torch.randn(3, 4, 5, 5)
    torch.testing.assert_close(InstanceNorm(4)(pictures), functional.instance_norm(pictures))


def test_a_logit_judges_a_patch_of_70_pixels():
    network = PatchGAN(replace(SMALL, discriminator=DiscriminatorDesign((8,) * 4, "none")))
    pictures = torch.randn(1, 6, 256, 256, requires_grad=True)
    (logits,) = network(pictures)
    logits[0, 0, 15, 15].backward()
    assert logits.shape == (1, 1, 30, 30)
    assert pictures.grad[0].any(0).sum() == 70 * 70


@pytest.mark.parametrize("norm", ["batch", "instance"])
@pytest.mark.parametrize("conditional", [True, False])
def test_the_losses_are_equations_9_and_10(batch, norm, conditional):
    network = ConditionalGAN(replace(SMALL, discriminator=DiscriminatorDesign((4,) * 4, norm, conditional)))
    pictures = network(batch.conditions)
    seen = [torch.cat([one, *[batch.conditions.image] * conditional], 3) for one in (batch.target, pictures)]
    real, fake = network.discriminator(*(one.permute(0, 3, 1, 2) for one in seen))
    equation_9 = real.sigmoid().log().mean() + (1 - fake.sigmoid()).log().mean()
    torch.testing.assert_close(discriminator_loss(real, fake), -equation_9 / 2)
    expected = {
        "l1": 100 * (batch.target - pictures).abs().mean(),
        "adversarial": -fake.sigmoid().log().mean(),
    }
    torch.testing.assert_close(network.get_loss(pictures, batch), expected)


def test_a_close_up_shows_the_pixels_inside_the_box(batch):
    expected = batch.target[:, 12:28, 8:24]
    assert torch.equal(batch.target[inside(batch.boxes, 32)], expected.flatten(0, 2))
    shown = close_ups(batch.target.permute(0, 3, 1, 2), batch.boxes, (16, 16))
    torch.testing.assert_close(shown.permute(0, 2, 3, 1), expected)


def test_the_structure_loss_minds_lost_contrast_but_not_brightness():
    real = torch.rand(2, 3, 32, 32)
    assert structure_loss(real, real - 0.5) == pytest.approx(0, abs=1e-4)
    assert structure_loss(real, real * 0.3) > 0.2


@pytest.mark.parametrize("mixed_precision", [True, False])
def test_steps_fit_a_batch_and_the_discriminator_joins_after_the_head_start(batch, mixed_precision):
    batch = batch._replace(target=batch.target * 0 + 0.5)
    network = ConditionalGAN(replace(SMALL, average=0.5))
    trainer = Trainer(network, Optimizer(lr=0.01, head_start=0.5), torch.device("cpu"), mixed_precision)
    history = [trainer.step(batch, done, 16) for done in range(16)]
    assert ["discriminator" in step for step in history] == [False] * 8 + [True] * 8
    assert (drawn(network, batch.conditions) - 0.5).abs().mean() < history[0]["l1"] / 100 / 2


def test_a_cpu_without_bfloat16_trains_in_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert not Trainer(ConditionalGAN(SMALL), Optimizer(), torch.device("cpu"), True).halved


@pytest.mark.parametrize("keys", [{"size": 128}, {"border": 128}, {"generator": GeneratorDesign((8,) * 4)}])
def test_a_design_that_cannot_work_is_refused(keys):
    with pytest.raises(UsageError):
        Design(**keys)
