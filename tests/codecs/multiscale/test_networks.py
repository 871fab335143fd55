"""The torch modules must compute what the kernels do, or a fit would aim at the wrong thing."""

import numpy as np
import pytest
import torch

from o3d_nir.bitstream.boxes import Box
from o3d_nir.codecs.base import Job, Part
from o3d_nir.codecs.multiscale.color_encoder import MultiscaleColorEncoder
from o3d_nir.codecs.multiscale.geometry_encoder import MultiscaleGeometryEncoder
from o3d_nir.codecs.multiscale.networks import ExactColorNetwork, GeometryNetwork
from o3d_nir.kernels.learner import Rates


def part_of(cloud):
    voxels = cloud.positions.astype(np.int64)
    return Part(Box.around(voxels), voxels)


def traced_bits(network, task):
    batch = tuple(map(torch.from_numpy, task.traces[0].samples))
    return network.get_loss(network(batch), batch).item() * task.worth


def test_the_occupancy_loss_is_the_coded_size(ball, monkeypatch):
    monkeypatch.setattr("o3d_nir.codecs.multiscale.geometry_encoder._RATES", [Rates(0, 5, 1, 4)])
    encoder, part = MultiscaleGeometryEncoder(), part_of(ball(40))
    coded = encoder.encode([part], Job(effort="fast"))
    bits = traced_bits(GeometryNetwork(), encoder.tasks([part], Job())[0])
    assert bits == pytest.approx(8 * len(coded.payloads[0]), rel=0.03)


def test_the_exact_colour_loss_is_the_coded_size(ball):
    encoder, cloud, job = MultiscaleColorEncoder(), ball(25), Job()
    sources = encoder.sources([part_of(cloud)], [cloud.colors], job)
    attempt, (task,) = encoder.study(encoder.start(sources, job), sources, job)
    assert traced_bits(ExactColorNetwork(), task) == pytest.approx(
        8 * len(attempt.coded.payloads[0]), rel=0.01
    )
