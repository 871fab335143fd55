"""The torch modules must compute what the kernels do, or a fit would aim at the wrong thing."""

import numpy as np
import pytest
import torch

from o3d_nir.bitstream.interface import Box
from o3d_nir.encoder.interface import Job, Part
from o3d_nir.encoder.multiscale_color import MultiscaleColorEncoder
from o3d_nir.encoder.multiscale_geometry import MultiscaleGeometryEncoder
from o3d_nir.kernels.learner import Rates
from o3d_nir.networks.multiscale_color import ExactColorNetwork
from o3d_nir.networks.multiscale_geometry import GeometryNetwork


def part_of(cloud):
    voxels = cloud.positions.astype(np.int64)
    return Part(Box.around(voxels), voxels)


def traced_bits(network, lesson):
    batch = tuple(map(torch.from_numpy, lesson.traces[0].samples))
    return network.get_loss(network(batch), batch).item() * lesson.worth


def test_the_occupancy_loss_is_the_coded_size(ball, monkeypatch):
    monkeypatch.setattr("o3d_nir.encoder.multiscale_geometry._RATES", [Rates(0, 5, 1, 4)])
    encoder, part = MultiscaleGeometryEncoder(), part_of(ball(40))
    coded = encoder.encode([part], Job(effort="fast"))
    bits = traced_bits(GeometryNetwork(), encoder.lesson([part], Job()))
    assert bits == pytest.approx(8 * len(coded.payloads[0]), rel=0.03)


def test_the_exact_colour_loss_is_the_coded_size(ball):
    encoder, cloud, job = MultiscaleColorEncoder(), ball(25), Job()
    sources = encoder.sources([part_of(cloud)], [cloud.colors], job)
    attempt, (lesson,) = encoder.study(encoder.start(sources, job), sources, job)
    assert traced_bits(ExactColorNetwork(), lesson) == pytest.approx(
        8 * len(attempt.coded.payloads[0]), rel=0.01
    )
