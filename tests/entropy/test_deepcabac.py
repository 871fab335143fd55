import numpy as np
import pytest

from o3d_nir import wire
from o3d_nir.entropy import deepcabac
from o3d_nir.entropy.weights import Weights


@pytest.mark.parametrize("scale", [0.01, 0.2, 1, 30, 1e7])
def test_tensors_come_back(scale):
    rng = np.random.default_rng(0)
    tensors = [
        np.rint(rng.laplace(0, scale, shape)).astype(np.int64) for shape in ((40, 50), (0,), (1,), (7,))
    ]
    tensors.append(np.array([2**31 - 1, 1 - 2**31]))
    decoded = deepcabac.decode(deepcabac.encode(tensors), [tensor.shape for tensor in tensors])
    assert all(np.array_equal(*pair) for pair in zip(tensors, decoded, strict=True))


@pytest.mark.parametrize("scale", [0.15, 1, 8])
def test_a_large_tensor_costs_little_more_than_its_entropy(scale):
    tensor = np.rint(np.random.default_rng(1).laplace(0, scale, 50_000)).astype(np.int64)
    counts = np.unique(tensor, return_counts=True)[1]
    entropy = -(counts * np.log2(counts / tensor.size)).sum() / 8
    assert len(deepcabac.encode([tensor])) < 1.02 * entropy


def test_zeros_are_nearly_free():
    assert len(deepcabac.encode([np.zeros(10_000, np.int64)] * 8)) <= 2


def test_weights_are_rounded_to_their_step():
    data = Weights.quantise([np.array([0.26, -0.74, 0.01])], 4).to_bytes()
    assert Weights.read(wire.Reader(data), [(3,)]).fixed_point(9)[0].tolist() == [128, -384, 0]
