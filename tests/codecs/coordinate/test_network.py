import hashlib
import math

import numpy as np
import pytest
import torch

from o3d_nir import wire
from o3d_nir.bitstream.boxes import Box
from o3d_nir.codecs.coordinate import cubes, program
from o3d_nir.codecs.coordinate.color import CoordinateColor
from o3d_nir.codecs.coordinate.geometry import CoordinateGeometry, OccupancyField
from o3d_nir.codecs.coordinate.layout import Architecture, Frame
from o3d_nir.codecs.coordinate.network import QuantisedNetwork
from o3d_nir.codecs.coordinate.networks import AttributeNetwork, Optimisation
from o3d_nir.entropy.weights import Weights
from o3d_nir.errors import StreamError

FRAME = Frame((-40, 7, 1000), 7)
BOX = Box((-37, 9, 1001), (-2, 30, 1020))


def scrambled(shape, seed):
    """Numbers in [0, 1) that no release of numpy can change."""
    data = hashlib.shake_128(repr((shape, seed)).encode()).digest(2 * math.prod(shape))
    return np.frombuffer(data, "<u2").reshape(shape) / 65536


def make_network(architecture, density=1.0, size=0.5, frame=FRAME, divisor=100):
    tensors = [
        size * (2 * scrambled(shape, index) - 1) * (scrambled(shape, -1 - index) < density)
        for index, shape in enumerate(architecture.shapes)
    ]
    return QuantisedNetwork(frame, architecture, Weights.quantise(tensors, divisor))


def make_voxels(frame=FRAME, count=150):
    return (scrambled((count, 3), 0) * (frame.last + 1)).astype(np.int64) + frame.origin


def specified_logits(network, voxels):
    """The arithmetic of docs/format-coordinate.md, densely."""
    shape, last = network.architecture, network.frame.last
    tensors = iter(tensor.clip(-32768, 32767) for tensor in network.weights.fixed_point(12))

    def linear(inputs):
        total = inputs @ next(tensors).T + 1024 * next(tensors) + 2048
        return (total.astype(np.int32).astype(np.int64) >> 12).clip(-32768, 32767)

    def norm(z):
        w, total = shape.width, z.sum(axis=1, keepdims=True)
        spread = w * (z * z).sum(axis=1, keepdims=True) - total * total + 10 * w * w
        scale = (w << 25) // np.array([[math.isqrt(value)] for value in spread[:, 0]])
        standard = (z - (total + w // 2) // w) * scale + 2**14 >> 15
        return standard * next(tensors) + 1024 * next(tensors) + 2048 >> 12

    def sine(entry):
        return np.rint(1024 * np.sin(2 * np.pi * (entry % 8192) / 8192)).astype(np.int64)

    centred = 2 * (voxels - network.frame.origin) - last
    angle = centred * (2**39 if shape.pi else 174992710548) // last
    inputs = [(1024 * centred + last // 2) // last]
    for k in range(shape.frequencies):
        entry = (angle << k) + 2**26 >> 27
        inputs += [sine(entry), sine(entry + 2048)]
    trunk = norm(linear(np.hstack(inputs))).clip(-32768, 32767)
    for _ in range(shape.blocks):
        trunk = (trunk + norm(linear(linear(trunk).clip(0)))).clip(0, 32767)
    return linear(trunk)


@pytest.mark.parametrize(
    ("architecture", "density", "size", "frame"),
    [
        (Architecture(4, True, 32, 16, 2, 1), 1, 0.5, FRAME),
        (Architecture(3, False, 33, 7, 3, 3), 0.3, 1, FRAME),
        (Architecture(1, True, 200, 20, 2, 3), 0.02, 2, FRAME),
        (Architecture(22, True, 1024, 64, 1, 3), 1, 100, Frame((5, 5, 5), 20)),
        (Architecture(0, True, 1, 1, 0, 1), 1, 1, Frame((0, 0, 0), 1)),
        (Architecture(2, True, 8, 4, 1, 3), 0, 1, FRAME),
    ],
    ids=["dense", "odd sizes", "pruned", "overflowing", "smallest", "all zero"],
)
def test_the_sparse_kernel_computes_what_the_format_specifies(architecture, density, size, frame):
    network, voxels = make_network(architecture, density, size, frame), make_voxels(frame)
    assert np.array_equal(network.logits(voxels), specified_logits(network, voxels))


@pytest.mark.parametrize("pi", [True, False])
def test_integers_follow_the_float_network(pi):
    network, voxels = make_network(Architecture(6, pi, 48, 24, 2, 3)), make_voxels()
    module = AttributeNetwork(network.architecture, Optimisation(0, 100, "linear", 0, 0.9, 0, 0, 0))
    flat = np.concatenate([level.ravel() for level in network.weights.levels]) / 100
    torch.nn.utils.vector_to_parameters(torch.tensor(flat, dtype=torch.float32), module.parameters())
    logits = module((torch.from_numpy(FRAME.normalise(voxels)),)).detach()
    assert logits.std() > 0.3
    np.testing.assert_allclose(network.logits(voxels) / 1024, logits, atol=0.02)
    colors = CoordinateColor(network).decode(b"", Box.around(voxels), voxels)
    np.testing.assert_allclose(colors, 255 * logits.sigmoid(), atol=1.5)


def test_no_sine_is_near_a_tie():
    assert np.abs(program.EXACT_SINE % 1 - 0.5).min() > 1e-6


def geometry(threshold=0, density=1.0):
    network = make_network(Architecture(4, True, 16, 8, 1, 1), density)
    occupied = cubes.cubes_of(np.array([BOX.low, (-20, 20, 1010), BOX.high]), 3)
    return CoordinateGeometry(OccupancyField(network, 3), threshold), occupied, cubes.encode(occupied, BOX, 3)


def test_version_one_never_changes():
    model, _, payload = geometry(threshold=-300)
    color = CoordinateColor(make_network(Architecture(5, False, 16, 8, 2, 3)))
    voxels = CoordinateGeometry.from_bytes(model.to_bytes()).decode(payload, BOX, 2000)
    colors = CoordinateColor.from_bytes(color.to_bytes()).decode(b"", BOX, voxels)
    everything = (
        model.to_bytes() + payload + color.to_bytes() + voxels.astype("<i8").tobytes() + colors.tobytes()
    )
    assert (len(voxels), hashlib.sha256(everything).hexdigest()[:16]) == (442, "1be0055244525f1b")


def test_a_low_threshold_gives_the_cubes_cut_to_the_box():
    model, occupied, payload = geometry(threshold=-32767)
    box = np.indices(BOX.extent).reshape(3, -1).T + BOX.low
    expected = box[((box >> 3)[:, None] == occupied).all(axis=2).any(axis=1)]
    assert np.array_equal(model.decode(payload, BOX, len(expected)), expected)
    with pytest.raises(StreamError, match="more voxels"):
        model.decode(payload, BOX, len(expected) - 1)


def test_every_cube_gives_a_voxel_whatever_the_threshold():
    model, occupied, payload = geometry(threshold=32767)
    assert np.array_equal(model.decode(payload, BOX, 3) >> 3, occupied)


def test_a_chunk_outside_the_frame_is_refused():
    model, _, payload = geometry()
    with pytest.raises(StreamError, match="outside"):
        model.decode(payload, Box(BOX.low, (88, 30, 1020)), 10**6)


@pytest.mark.parametrize(
    "sizes", [(23, 1, 8, 8, 1), (4, 1, 0, 8, 1), (4, 1, 2**40, 8, 1), (4, 1, 1024, 1024, 16)]
)
def test_impossible_sizes_are_refused_before_anything_is_allocated(sizes):
    with pytest.raises(StreamError, match=r"out of range|too large"):
        CoordinateColor.from_bytes(FRAME.to_bytes() + wire.uint(*sizes, 32, 0) + bytes(4))


def test_damaged_bytes_decode_inside_the_box_or_are_refused():
    model, _, payload = geometry()
    random, refused = np.random.default_rng(0), 0
    for _ in range(150):
        shared, chunk = bytearray(model.to_bytes()), bytearray(payload)
        target = shared if random.random() < 0.7 else chunk
        target[random.integers(min(len(target), 40))] = random.integers(256)
        try:
            voxels = CoordinateGeometry.from_bytes(bytes(shared)).decode(bytes(chunk), BOX, 2000)
        except StreamError:
            refused += 1
        else:
            assert len(voxels) <= 2000 and ((voxels >= BOX.low) & (voxels <= BOX.high)).all()
    assert 0 < refused < 150
