import numpy as np
import pytest

import o3d_nir
from o3d_nir import Cloud, wire
from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import Stream
from o3d_nir.cloud import AXES
from o3d_nir.codecs.base import Columns, Job
from o3d_nir.codecs.registry import find_decoder
from o3d_nir.codecs.scan import motion_search, sensor
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.codecs.scan.plan import Plan
from o3d_nir.codecs.scan.sweep import drafting
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.prepared import bound_error


def coded(cloud, **options):
    """The bits a row, and the plan of the first chunk, of a stream that came back exactly."""
    data = o3d_nir.encode(cloud, **{"effort": "fast", **options})
    assert o3d_nir.decode(data) == cloud
    chunk = Stream.from_bytes(data).chunks[0]
    return 8 * len(data) / len(cloud), Plan.read(wire.Reader(chunk.payloads[0]), cloud.dtypes, chunk.rows)


def corrected(cloud, twist):
    """The scan as it is after a correction for this motion, computed by SciPy."""
    from scipy.spatial.transform import Rotation

    points = cloud.positions
    share = np.arctan2(points[:, 1], points[:, 0])[:, None] / (2 * np.pi)
    moved = Rotation.from_rotvec(share * twist[:3]).apply(points) + share * twist[3:]
    return cloud.with_fields(dict(zip(AXES, moved.T.astype("f4"), strict=True)))


@pytest.mark.parametrize("clockwise", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_sensor_is_measured_and_leaves_little_but_the_ranges(lidar, clockwise, dtype):
    bits, plan = coded(lidar(clockwise=clockwise, dtype=dtype).select(()))
    found = plan.sensor
    assert (np.count_nonzero(np.diff(found.starts) > 9), found.spacing, found.follow) == (8, 2, 0)
    assert found.counts == (-1000 if clockwise else 1000)
    assert bits < 7.5


def test_integer_millimetres_are_a_lidar_too(lidar):
    cloud = lidar().select(())
    whole = cloud.with_fields({axis: np.rint(cloud[axis] * 1000.0).astype("i4") for axis in AXES})
    assert coded(whole)[0] < 7.5


def test_floats_on_no_grid_gain_from_the_rays(lidar, monkeypatch):
    """Also where the general model of a sweep, which would take these, finds nothing."""
    monkeypatch.setattr(drafting, "calibration_of", lambda sheet: None)
    bits, plan = coded(lidar(millimetres=False).select(()))
    assert plan.sensor and bits < 25


@pytest.mark.parametrize("blank", [0, np.nan])
def test_missing_returns_do_not_break_the_rings(lidar, blank):
    cloud = lidar().select(())
    missing = np.sin(np.arange(len(cloud)) / 9) > 0.9
    holed = cloud.with_fields({axis: np.where(missing, np.float32(blank), cloud[axis]) for axis in AXES})
    assert coded(holed)[0] < 8.5


@pytest.mark.parametrize("named", [True, False], ids=["by a ring field", "by turns"])
def test_firing_order_is_sorted_into_rings(lidar, named):
    cloud = lidar().select(())
    starts = coded(cloud)[1].sensor.starts
    rows = (starts[:-1] + np.arange(np.diff(starts).min())[:, None]).ravel()
    if named:
        ring = np.arange(8, dtype="u2").repeat(np.diff(starts))
        turn = np.arctan2(cloud["y"], cloud["x"]) % (2 * np.pi)
        cloud, rows = cloud.with_fields({"Ring": ring}), np.argsort(turn.round(2), kind="stable")
    bits, plan = coded(cloud.take(rows))
    assert plan.sensor and (plan.layout.tracks, plan.layout.interleave) == (named, 0 if named else 8)
    assert bits < 9


@pytest.mark.parametrize("seed", range(4))
def test_a_correction_for_motion_is_undone(lidar, seed):
    twist = (
        np.random.default_rng(seed).normal(0, [0.004, 0.004, 0.03, 1.2, 0.08, 0.04]) * [1, 1e-3][seed == 3]
    )
    bits, plan = coded(corrected(lidar(32, 2000).select(()), twist))
    assert plan.motion.twist == pytest.approx(twist, abs=1e-6)
    assert bits < 7


def test_a_motion_that_cannot_be_undone_is_followed(lidar, monkeypatch):
    monkeypatch.setattr(motion_search, "recover", lambda columns: None)
    cloud = corrected(lidar().select(()), np.array([0, 0, 0.02, 1, 0, 0]))
    assert coded(cloud)[1].sensor.follow


@pytest.mark.parametrize("moving", [False, True])
def test_an_error_bound_is_spent_along_the_rays(lidar, moving):
    cloud = lidar(32, 2000)
    cloud = corrected(cloud, np.array([0, 0.001, 0.02, 1, 0, 0])) if moving else cloud
    data = o3d_nir.encode(cloud, effort="fast", max_error=0.02)
    decoded = o3d_nir.decode(data)
    assert 0.015 < np.linalg.norm(decoded.positions - cloud.positions, axis=1).max() <= 0.02
    assert decoded["intensity"].tobytes() == cloud["intensity"].tobytes()
    assert o3d_nir.info(data).max_error == 0.02
    assert 8 * len(data) / len(cloud) < coded(cloud)[0] - 3


def test_an_arc_of_noise_is_not_taken_for_a_lidar():
    rng, turn = np.random.default_rng(0), np.arange(3000) / 500
    helix = np.array([np.cos(turn) * 9e5, np.sin(turn) * 9e5, turn * 10]) + rng.normal(0, 1, (3, 3000))
    assert coded(Cloud(dict(zip(AXES, np.rint(helix).astype("i4"), strict=True))))[0] < 14


@pytest.mark.parametrize(
    ("name", "g_pcc"),
    [("object_000003", 262_572), ("object_000010", 283_421), ("odometry_04_000000", 313_827)],
)
def test_a_whole_real_scan_is_smaller_than_g_pccs_positions(shared, name, g_pcc):
    cloud = o3d_nir.read(shared / f"data/lidar/{name}.bin")
    assert coded(cloud)[0] * len(cloud) / 8 < 0.65 * g_pcc


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_anything_may_be_taken_for_a_lidar(lidar, monkeypatch, seed):
    """The quick test of a few rows can be wrong, so the measuring must survive whatever it lets through."""
    monkeypatch.setattr(sensor, "is_lidar", lambda positions: True)
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([256, 700, 3000]))
    across, down = np.divmod(np.arange(rows), rng.choice([1, 40, 300]))
    turn = np.arange(rows) // rng.choice([1, 3]) * rng.choice([1e-9, 1e-4, 0.02, 3])
    xyz = [
        lidar(millimetres=seed % 2).positions[:: rng.choice([1, 2, -1])][:rows].T,
        np.array([down - 9, across - 5, np.ones(rows)]) * rng.choice([1, 0.001]),
        np.array([np.cos(turn), np.sin(turn), 0 * turn]) * rng.choice([1, 20, np.arange(rows).mean()]),
        rng.normal(size=(3, rows)).cumsum(axis=1),
    ][seed // 2 % 4] * rng.choice([1, 1, 1, 1e-9, 1e3, 1e12])
    blanks = rng.random(rows) < rng.choice([0, 0, 0.05, 0.6, 1])
    xyz[:, np.sort(blanks) if seed % 3 else blanks] = rng.choice([0, np.nan, 1e20, 1])
    with np.errstate(all="ignore"):
        cloud = Cloud(dict(zip(AXES, xyz.astype(rng.choice(["f4", "f4", "f8", "i4", "f2"])), strict=True)))
    sheet = Columns(cloud.dtypes, list(cloud.fields.values()))
    made = ScanEncoder().encode([sheet], Job(effort="fast"))
    model, (payload,) = find_decoder(Task.FIELDS, made.model)(made.shared), made.payloads
    assert Cloud(dict(zip(AXES, model.decode(payload, cloud.dtypes, rows, None), strict=True))) == cloud
    moved, _ = bound_error(cloud, 0.01)
    with np.errstate(all="ignore"):
        assert not (np.linalg.norm(moved.positions - cloud.positions, axis=1) > 0.01).any()


def test_a_voxel_size_on_a_lidar_names_the_better_option(lidar):
    assert "--max-error" in encode_cloud(lidar(2), Options(voxel_size=0.05, effort="fast")).notes[0]
