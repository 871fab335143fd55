import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

import o3d_nir
from o3d_nir.bitstream.boxes import Box
from o3d_nir.bitstream.container import Stream
from o3d_nir.codecs.base import Job, Part
from o3d_nir.codecs.coordinate.color import CoordinateColor
from o3d_nir.codecs.coordinate.color_encoder import NIRAttributeEncoder
from o3d_nir.codecs.coordinate.geometry import CoordinateGeometry
from o3d_nir.codecs.coordinate.geometry_encoder import NIRGeometryEncoder
from o3d_nir.codecs.coordinate.layout import Frame
from o3d_nir.demo import knot
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.errors import InputError, UsageError

SMALL = {
    "width": 24,
    "hidden": 12,
    "blocks": 2,
    "frequencies": 2,
    "steps": 300,
    "batch_size": 256,
    "sparsity": (3, 0.03),
    "learning_rate": 1e-2,
    "decay": "linear",
    "divisor": 64,
    "settling": 0.25,
}
GEOMETRY = NIRGeometryEncoder(**SMALL, partition_bits=0, largest_cube=8)
COLOR = NIRAttributeEncoder(**SMALL)
JOB = Job(quality=7)


def part(voxels):
    return Part(Box.around(voxels), voxels)


GRID = np.indices((48, 48, 48)).reshape(3, -1).T - 24
BALL = GRID[np.abs(np.linalg.norm(GRID, axis=1) - 20) < 0.5] + np.array([0, -1000, 5000])
PARTS = [part(BALL[BALL[:, 0] < 0]), part(BALL[BALL[:, 0] >= 0])]
COLORS = [(6 * (each.voxels - BALL.min(axis=0))).astype(np.uint8) for each in PARTS]


def d1(decoded):
    voxels = np.concatenate(decoded)
    return max((KDTree(a).query(b)[0] ** 2).mean() for a, b in ((BALL, voxels), (voxels, BALL)))


def decode(model, payloads, parts):
    return [model.decode(data, each.box, 10**6) for data, each in zip(payloads, parts, strict=True)]


@pytest.fixture(scope="module")
def saving(tmp_path_factory):
    """Its later encodes find the first one's fit."""
    return replace(GEOMETRY, checkpoint_dir=str(tmp_path_factory.mktemp("checkpoints")))


@pytest.fixture(scope="module")
def coded(saving):
    return saving.encode(PARTS, JOB)


def test_the_decoder_finds_the_voxels_that_the_encoder_announced(coded):
    decoded = decode(CoordinateGeometry.from_bytes(coded.shared), coded.payloads, PARTS)
    assert all(map(np.array_equal, decoded, coded.decoded, strict=True))
    assert d1(decoded) < 0.6


def test_no_other_threshold_has_a_clearly_better_d1(coded):
    model = CoordinateGeometry.from_bytes(coded.shared)
    others = [replace(model, threshold=model.threshold + shift) for shift in range(-600, 601, 100)]
    errors = [d1(decode(other, coded.payloads, PARTS)) for other in others]
    assert d1(coded.decoded) < 1.03 * min(errors)
    assert d1(coded.decoded) < 0.8 * min(errors[0], errors[-1])


def test_a_given_threshold_is_stored_and_used(saving):
    fixed = replace(saving, threshold=0.25).encode(PARTS, JOB)
    model = CoordinateGeometry.from_bytes(fixed.shared)
    assert model.threshold == -1125  # 1024 ln(1 / 3)
    assert all(map(np.array_equal, decode(model, fixed.payloads, PARTS), fixed.decoded, strict=True))


def test_no_chunk_gets_more_voxels_than_it_can_hold(saving, coded, monkeypatch):
    most = min(map(len, coded.decoded)) // 2
    monkeypatch.setattr("o3d_nir.codecs.coordinate.threshold.MAX_CHUNK_ROWS", most)
    capped = saving.encode(PARTS, JOB)
    assert 0.9 * most < max(map(len, capped.decoded)) <= most
    decoded = decode(CoordinateGeometry.from_bytes(capped.shared), capped.payloads, PARTS)
    assert all(map(np.array_equal, decoded, capped.decoded, strict=True))
    with pytest.raises(InputError, match="threshold"):
        replace(saving, threshold=0.25).encode(PARTS, JOB)


def test_a_lower_quality_is_smaller_and_worse_even_when_offered_another_fit(coded):
    low = GEOMETRY.encode(PARTS, Job(quality=1, parameters=coded.parameters))
    assert len(low.shared) < 0.8 * len(coded.shared)
    assert d1(low.decoded) > d1(coded.decoded)


def test_a_finished_fit_is_not_made_again(saving, coded):
    stages = set()
    job = replace(JOB, progress=lambda stage, *_: stages.add(stage))
    assert saving.encode(PARTS, job).shared == coded.shared
    assert stages == {"scoring voxels", "choosing the threshold"}


def test_colour_is_learnt_and_decodes_as_announced():
    result = COLOR.encode(PARTS, COLORS, JOB)
    model = CoordinateColor.from_bytes(result.shared)
    for each, announced, original in zip(PARTS, result.decoded, COLORS, strict=True):
        assert np.array_equal(model.decode(b"", each.box, each.voxels), announced)
        assert np.abs(announced - original.astype(int)).mean() < 5


def test_the_seed_alone_decides_the_bytes():
    quick = replace(COLOR, steps=5)
    first, again, other = (quick.encode(PARTS, COLORS, replace(JOB, seed=seed)).shared for seed in (1, 1, 2))
    assert first == again != other


def test_a_checkpoint_serves_only_its_own_fit(tmp_path):
    quick = replace(COLOR, steps=5, checkpoint_dir=str(tmp_path))
    for encoder, colors, job, files in (
        (quick, COLORS, JOB, 1),
        (quick, COLORS, JOB, 1),
        (quick, [255 - each for each in COLORS], JOB, 2),
        (quick, COLORS, Job(quality=6), 3),
        (replace(quick, batch_size=100), COLORS, JOB, 4),
    ):
        encoder.encode(PARTS, colors, job)
        assert len(list(tmp_path.iterdir())) == files
    quick.encode(PARTS[::-1], COLORS[::-1], JOB)  # another cut into chunks makes no other cloud
    assert len(list(tmp_path.iterdir())) == files


@pytest.mark.parametrize("voxels", [[[3, -4, 5]], [[0, 0, 0], [2**20 - 1, 5, 70_000]]])
def test_lone_voxels_come_back_within_their_cubes(voxels):
    parts = [part(np.array(voxels))]
    result = replace(GEOMETRY, steps=20).encode(parts, JOB)
    (decoded,) = decode(CoordinateGeometry.from_bytes(result.shared), result.payloads, parts)
    assert np.array_equal(decoded, result.decoded[0])
    assert np.array_equal(np.unique(decoded >> 3, axis=0), np.array(voxels) >> 3)


def test_a_cloud_wider_than_the_frame_is_refused():
    with pytest.raises(InputError, match="voxel-size"):
        GEOMETRY.encode([part(np.array([[0, 0, 0]])), part(np.array([[2**20, 0, 0]]))], JOB)


def test_a_scattered_cloud_is_refused():
    voxels = 64 * np.indices((21, 21, 21)).reshape(3, -1).T
    with pytest.raises(InputError, match="largest_cube"):
        replace(GEOMETRY, largest_cube=64).encode([part(voxels)], JOB)


def test_exact_coding_is_refused():
    with pytest.raises(UsageError, match="--quality"):
        GEOMETRY.encode(PARTS, Job())
    with pytest.raises(UsageError, match="--quality"):
        COLOR.encode(PARTS, COLORS, Job())


def test_keys_follow_quality_effort_and_the_frame():
    encoder = NIRGeometryEncoder(width=(16, 256), sparsity=(9, 1), steps=1000, finest_period=32)
    plan = encoder.plan(Frame((0, 0, 0), 10), 100, Job(quality=5, effort="fast"))
    assert (plan.architecture.width, plan.architecture.frequencies, plan.schedule.steps) == (64, 6, 250)
    assert plan.recipe.penalty == pytest.approx(3 / 100)


@pytest.mark.parametrize(
    "keys",
    [
        {"beta": 1},
        {"threshold": 0},
        {"largest_cube": 12},
        {"width": (8, 4096)},
        {"sparsity": (1, 0)},
        {"sparsity": float("nan")},
        {"divisor": 8192},
        {"decay": "cosine"},
    ],
)
def test_a_bad_key_is_named(keys):
    with pytest.raises(UsageError, match=next(iter(keys))):
        NIRGeometryEncoder(**keys)


@pytest.mark.parametrize(
    ("geometry", "attribute", "names"),
    [(GEOMETRY, COLOR, {"nirg", "nirc"}), (GEOMETRY, None, {"nirg", "msc"}), (None, COLOR, {"msg", "nirc"})],
)
def test_either_colour_model_works_on_either_geometry(geometry, attribute, names):
    cloud = knot(48)
    data = encode_cloud(cloud, Options(quality=7, geometry=geometry, attribute=attribute)).data
    assert {section.model.name for section in Stream.from_bytes(data).sections} >= names
    quality = o3d_nir.compare(cloud, o3d_nir.decode(data), d2=False)
    assert quality.mean_error < 1 and quality.y_psnr > 15


def test_another_process_decodes_the_same_cloud_without_torch(tmp_path):
    encoded = encode_cloud(knot(48), Options(quality=5, geometry=GEOMETRY, attribute=COLOR))
    (tmp_path / "knot.nir").write_bytes(encoded.data)
    script = "import sys, o3d_nir; o3d_nir.write(sys.argv[2], o3d_nir.decode(sys.argv[1]))"
    script += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path / "knot.nir", tmp_path / "knot.ply"], check=True)
    assert o3d_nir.read(tmp_path / "knot.ply") == encoded.decoded
