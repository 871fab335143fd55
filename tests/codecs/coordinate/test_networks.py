import math

import numpy as np
import pytest
import torch

from o3d_nir.codecs.base import Job
from o3d_nir.codecs.coordinate.layout import Architecture, Frame
from o3d_nir.codecs.coordinate.networks import (
    AttributeNetwork,
    OccupancyNetwork,
    Optimisation,
    PositionalEncoding,
    color_loss,
    decayed,
    focal_loss,
)
from o3d_nir.codecs.coordinate.sampling import OccupancySampler
from o3d_nir.config import load_options
from o3d_nir.errors import InputError
from o3d_nir.fitting.loop import Schedule

FRAME = Frame((0, 0, 0), 10)
CPU = torch.device("cpu")
SMALL = Architecture(frequencies=1, pi=True, width=4, hidden=2, blocks=1, outputs=3)


def recipe(**changes):
    keys = {"penalty": 0.01, "divisor": 4, "decay": "quarters", "final_learning_rate": 1e-6}
    return Optimisation(
        **keys | {"adam_beta2": 0.999, "weight_decay": 0, "warmup": 0, "settling": 0} | changes
    )


def logit(p):
    return torch.logit(torch.tensor(p, dtype=torch.float64))


@pytest.mark.parametrize(
    ("model", "blocks", "outputs", "count", "divisor", "steps"),
    [("geometry", 2, 1, 305_921, 1024, 1_200_000), ("attribute", 3, 3, 439_683, 4096, 200_000)],
)
def test_the_paper_config_builds_table_one(model, blocks, outputs, count, divisor, steps):
    encoder = getattr(load_options("paper"), model)
    plan = encoder.plan(FRAME, 1000, Job(quality=5))
    shapes = [tuple(tensor.shape) for tensor in AttributeNetwork(plan.architecture, plan.recipe).parameters()]
    block = [(128, 512), (128,), (512, 128), (512,), (512,), (512,)]
    assert shapes == [(512, 75), (512,), (512,), (512,), *block * blocks, (outputs, 512), (outputs,)]
    assert shapes == plan.architecture.shapes
    assert plan.architecture.parameters == count
    assert (plan.recipe.divisor, plan.schedule, encoder.batch_size) == (divisor, Schedule(steps, 1e-3), 4096)
    assert plan.recipe.penalty == pytest.approx(1 / 1000)


def test_the_paper_config_has_cubes_of_32_and_half_its_samples_occupied():
    geometry = load_options("paper").geometry
    assert (geometry.cube_bits(FRAME), geometry.beta) == (5, 0.5)


def test_focal_loss_matches_hand_values():
    # 0.75 * 0.2**2 * -ln 0.8 for the occupied voxel, and 0.25 * 0.4**2 * -ln 0.6 for the empty one
    loss = focal_loss(logit([[0.8], [0.4]]), torch.tensor([[1.0], [0.0]]), alpha=0.75)
    assert loss.item() == pytest.approx((0.00669431 + 0.02043302) / 2)


def test_focal_loss_still_pulls_on_a_voxel_that_is_very_wrong():
    logits = torch.tensor([[-200.0]], requires_grad=True)
    focal_loss(logits, torch.ones(1, 1), alpha=0.5).backward()
    assert logits.grad.item() == pytest.approx(-0.5)


def test_color_loss_sums_channels_and_averages_voxels():
    targets = torch.tensor([[0.2, 0.5, 0.9], [0.1, 0.1, 0.1]], dtype=torch.float64)
    loss = color_loss(logit([[0.5, 0.5, 0.5], [0.1, 0.2, 0.1]]), targets)
    assert loss.item() == pytest.approx((0.09 + 0.16 + 0.01) / 2)


def test_the_loss_adds_the_scaled_l1_norm_of_every_parameter():
    network = AttributeNetwork(SMALL, recipe())
    for tensor in network.parameters():
        torch.nn.init.constant_(tensor, -0.5)
    # 48 + 30 + 15 parameters; grey against white is 3 * 0.25
    loss = network.get_loss(torch.zeros(1, 3), (None, torch.ones(1, 3)))
    assert loss.item() == pytest.approx(0.75 + 0.01 * 93 * 0.5)


def test_the_occupancy_network_balances_by_its_alpha():
    network = OccupancyNetwork(SMALL, recipe(penalty=0.0), alpha=0.9)
    loss = network.get_loss(torch.zeros(1, 1), (None, torch.ones(1, 1)))
    assert loss.item() == pytest.approx(0.9 * 0.25 * math.log(2))


@pytest.mark.parametrize(("pi", "factor"), [(True, math.pi), (False, 1)])
def test_positional_encoding_follows_equation_one(pi, factor):
    x = np.array([-1, 0.25, 0.7])
    expected = [x, np.sin(factor * x), np.cos(factor * x), np.sin(2 * factor * x), np.cos(2 * factor * x)]
    encoded = PositionalEncoding(2, pi)(torch.tensor(x[None], dtype=torch.float32))
    np.testing.assert_allclose(encoded[0], np.concatenate(expected), atol=1e-6)


def test_the_rate_falls_tenfold_after_each_quarter():
    rates = [1e-3 * decayed("quarters", done, 1e-3) for done in (0, 0.24, 0.25, 0.5, 0.75, 1)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-6])


def test_the_penalty_rises_over_the_warmup():
    network = AttributeNetwork(SMALL, recipe(warmup=0.2))
    seen = []
    for done in (0.1, 0.2, 0.9):
        network.after_step(done)
        seen.append(network.penalty.item())
    assert seen == pytest.approx([0.005, 0.01, 0.01])


@torch.no_grad()
def test_settling_rounds_ever_more_columns():
    network = AttributeNetwork(SMALL, recipe(settling=0.5))
    head = network.layers[-1].weight.fill_(0.3)
    for done, expected in ((0.5, [0.3] * 4), (0.75, [0.25, 0.25, 0.3, 0.3]), (1, [0.25] * 4)):
        network.after_step(done)
        assert head[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("beta", "share"), [(0.5, 0.5), (0.2, 0.2), (0, 1 / 8)])
def test_batches_hold_a_share_beta_of_occupied_voxels_from_non_empty_cubes(beta, share):
    voxels = np.array([(x, y, 3) for x in range(-8, 8) for y in (*range(8), *range(32, 40))])
    frame = Frame((-8, 0, 0), 6)
    sampler = OccupancySampler(voxels, frame, 3, beta, 20_000, CPU)
    positions, labels = sampler(torch.Generator().manual_seed(0))
    drawn = np.rint((positions.numpy() + 1) / 2 * 63) + frame.origin
    assert (sampler.zeta, sampler.beta) == (1 / 8, share)
    assert labels.mean().item() == pytest.approx(share, abs=0.01)
    assert np.array_equal(labels[:, 0], drawn[:, 2] == 3)
    assert set(map(tuple, drawn // 8)) == {(-1, 0, 0), (0, 0, 0), (-1, 4, 0), (0, 4, 0)}


def test_cubes_with_too_many_voxels_are_refused():
    voxels = np.indices((26, 26, 26)).reshape(3, -1).T * 64
    with pytest.raises(InputError, match="largest_cube"):
        OccupancySampler(voxels, Frame((0, 0, 0), 11), 6, 0.5, 16, CPU)
