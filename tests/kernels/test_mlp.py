import numpy as np
import pytest

from o3d_nir.codecs.multiscale.network import Role
from o3d_nir.kernels import keys, mlp, window
from o3d_nir.kernels.jit import kernel


@kernel
def run_dense(network):
    return mlp.dense_layers(network, 0, len(network.layers))


@kernel
def run_bits(network, outputs):
    mlp.bit_layer(network, network.active)
    mlp.dense_layers(network, 1, len(network.layers) - 1)
    for i in range(len(outputs)):
        outputs[i] = mlp.output_row(network, i)


def naive_layer(weight, bias, inputs):
    total = (weight @ inputs + bias * 512 + 256).astype(np.int32)
    return (total >> 9).clip(-32768, 32767).astype(np.int64)


@pytest.mark.parametrize("size", [200, 32767])
def test_dense_layers_equal_plain_integer_arithmetic_even_when_sums_wrap(size):
    rng, role = np.random.default_rng(size), Role("", 128, 64, binary=False)
    tensors = [rng.integers(-size, size, shape) for shape in role.shapes([192])]
    inputs = rng.integers(-size, size, 128) * (rng.random(128) < 0.5)
    network = role.pack(tensors)
    network.values[:128] = inputs
    expected = naive_layer(*tensors[2:], naive_layer(*tensors[:2], inputs).clip(0))
    assert np.array_equal(network.values[run_dense(network) :][:64], expected)


def test_a_network_on_bits_equals_plain_integer_arithmetic():
    rng, role = np.random.default_rng(0), Role("", 192, 5, binary=True)
    tensors = [rng.integers(-200, 200, shape) for shape in role.shapes([128, 128])]
    bits = rng.random(192) < 0.4
    network, outputs = role.pack(tensors), np.zeros(5, np.int64)
    network.words[:3] = np.packbits(bits, bitorder="little").view(np.int64)
    run_bits(network, outputs)
    hidden = naive_layer(*tensors[2:4], (tensors[0] @ bits + tensors[1]).clip(0)).clip(0)
    assert np.array_equal(outputs, (tensors[4] @ hidden >> 9) + tensors[5])


@kernel
def read_all(table, lines, voxels, words):
    hidden = shown = 0
    for i in range(len(voxels)):
        hidden, shown = window.follow(table, voxels, hidden, shown, voxels[i])
        window.read(table, lines, voxels[i], words[i], 0)


def test_a_window_reads_exactly_the_occupied_offsets():
    voxels = np.argwhere(np.random.default_rng(0).random((40, 7, 13)) < 0.2)
    ball = window.Window.where(lambda x, y, z: 0 < x * x + y * y + 4 * (z // 3) ** 2 + z * z + 1 <= 18)
    words = np.zeros((len(voxels), ball.words), np.int64)
    read_all(window.BitTable.empty(), ball.lines, keys.to_keys(voxels), words)
    read = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
    expected = np.isin(keys.to_keys(voxels)[:, None] + keys.to_keys(ball.offsets), keys.to_keys(voxels))
    used = ball.offsets.any(axis=1)
    assert np.array_equal(read[:, used], expected[:, used])
