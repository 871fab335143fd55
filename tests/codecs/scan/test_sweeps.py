"""Simulated lidars, through drivers that round in different ways."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import simulated
from simulated import at, deskewed, mounted, sweep, with_clutter

import o3d_nir
from o3d_nir import Cloud
from o3d_nir.bitstream.container import Stream
from o3d_nir.cloud import AXES
from o3d_nir.codecs.base import Columns, Job
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.codecs.scan.sweep import drafting, priming
from o3d_nir.codecs.scan.sweep.calibration import calibrate, has_lasers
from o3d_nir.codecs.scan.sweep.geometry import BLANK, RETURN, STRAY
from o3d_nir.codecs.scan.sweep.sweep_model import Predicted, SweepModel
from o3d_nir.machine import parallel_map

pytestmark = pytest.mark.filterwarnings("error")


def coded(cloud, **options):
    data = o3d_nir.encode(cloud, **{"effort": "fast", **options})
    assert o3d_nir.decode(data) == cloud
    return data


def bits(cloud, *fields):
    return 8 * len(coded(cloud.select(fields))) / len(cloud)


def calibrated(cloud):
    return calibrate([cloud[axis] for axis in AXES])


def sheet_of(cloud):
    return Columns(cloud.dtypes, list(cloud.fields.values()))


@pytest.fixture(scope="module")
def plain():
    """The bits of a point where the driver's floats are repeated exactly."""
    return bits(sweep())


def test_a_sweep_takes_a_fraction_of_what_its_floats_would(plain):
    with patch.object(drafting, "calibration_of", return_value=None):
        assert plain < 9 < 55 < bits(sweep())


@pytest.mark.parametrize(
    "driver",
    [
        simulated.with_a_table,
        simulated.adding_radians,
        simulated.adding_degrees,
        simulated.by_the_addition_theorem,
    ],
)
def test_a_drivers_float32_steps_are_repeated(driver):
    found = calibrated(sweep(driver))
    lidar = found.geometry.lidar
    assert (len(lidar.beams), lidar.counts, lidar.step) == (16, 36000, pytest.approx(0.004))
    assert (found.kinds == RETURN).all() and np.mean(found.misses != 0) < 0.02


@pytest.mark.parametrize(
    ("driver", "extra"),
    [(simulated.in_doubles, 1.5), (simulated.from_a_circle, 3), (simulated.in_two_blocks, 9)],
)
def test_beams_in_doubles_and_off_the_axis(plain, driver, extra):
    assert bits(sweep(driver, firings=900), "ring") < plain + extra


@pytest.mark.parametrize(
    "layout",
    [{"order": "rings"}, {"blank": np.nan}, {"blank": 0, "order": "rings"}, {"dual": True}, {"lasers": 128}],
    ids=str,
)
def test_any_order_with_missing_and_dual_returns(plain, layout):
    assert bits(sweep(**layout)) < plain + 1


def test_shuffled_rows_still_lose_their_last_bits():
    cloud = sweep()
    assert bits(cloud.take(np.random.default_rng(0).permutation(len(cloud)))) < 40


def test_blank_rows_keep_their_own_bits():
    cloud = sweep(blank=0)
    signed = at(
        cloud,
        np.where(cloud.positions == 0, np.copysign(0, np.cos(cloud["azimuth"]))[:, None], cloud.positions),
    )
    found = calibrated(signed)
    assert np.array_equal(found.kinds == BLANK, cloud["distance"] == 0) and found.blanks.shape == (3, 2)
    coded(signed)


@pytest.mark.parametrize(("axes", "signs"), [([0, 2, 1], [1, -1, 1]), ([2, 0, 1], [-1, 1, 1])])
def test_any_axis_may_be_up(plain, axes, signs):
    assert bits(at(sweep(), sweep().positions[:, axes] * signs)) < plain + 0.3


@pytest.mark.parametrize(("decimals", "dtype", "extra"), [(None, "f8", 0.1), (5, "f8", 1.5), (3, "f4", 3.5)])
def test_widened_and_rounded_positions(plain, decimals, dtype, extra):
    positions = sweep().positions.astype("f8")
    assert bits(at(sweep(), positions.round(decimals) if decimals else positions, dtype)) < plain + extra


@pytest.mark.parametrize("rotation", [(0, 0, 0), (0.02, -0.05, 1.0), (0.5, 0.3, 0)])
def test_the_lidar_is_found_in_a_vehicles_frame(plain, rotation):
    cloud = mounted(sweep(blank=0), rotation, (1.2, -0.3, 1.9))
    assert calibrated(cloud).geometry.pose.origin == pytest.approx([1.2, -0.3, 1.9], abs=1e-5)
    assert bits(cloud) < plain + 10


@pytest.mark.parametrize("fields", [(), ("ring",)])
def test_a_correction_for_motion_is_undone(plain, fields):
    data = coded(deskewed(sweep()).select(fields))
    assert "corrected for motion" in o3d_nir.info(data).models[0]
    assert 8 * len(data) / len(sweep()) < plain + 16


@pytest.mark.parametrize("order", ["firings", "rings"])
@pytest.mark.parametrize("field", ["ring", "distance", "azimuth", "time"])
def test_a_field_that_follows_from_the_others_costs_almost_nothing(field, order):
    cloud = sweep(order=order)
    assert bits(cloud, field) < bits(cloud) + 0.5


def test_ranges_in_millimetres_and_azimuths_from_the_positions_follow_too(plain):
    cloud = sweep()
    x, y, _ = cloud.positions.astype("f8").T
    fields = {
        "range": np.rint(cloud["distance"] * 1000).astype("u4"),
        "bearing": np.rint(np.degrees(np.arctan2(y, x)) % 360 * 100).astype("u2"),
    }
    assert bits(cloud.with_fields(fields), *fields) < plain + 0.5


def test_rows_off_their_beams_cost_only_their_own_bits(plain):
    cloud = with_clutter(sweep(), 0.1)
    assert np.mean(calibrated(cloud).kinds == STRAY) == pytest.approx(0.1, abs=0.02)
    assert "only in part" in o3d_nir.info(coded(cloud)).models[0]
    assert bits(cloud) < plain + 0.1 * 95


@pytest.mark.parametrize("share", [0.6, 1])
def test_what_fits_no_lidar_costs_no_more_than_without_one(share):
    cloud = with_clutter(sweep(), share).select(())
    with patch.object(drafting, "calibration_of", return_value=None):
        without = coded(cloud)
    assert len(coded(cloud)) <= len(without) + 16
    assert share < 1 or coded(cloud) == without


@pytest.mark.parametrize("value", [np.inf, 1e38, 1e-42, -0.0])
def test_wild_values_come_back(value):
    cloud = sweep()
    columns = {
        name: np.where(np.arange(len(cloud)) % 97 == k, np.float32(value), cloud[name])
        for k, name in enumerate([*AXES, "distance"])
    }
    assert "a sweep of 16 lasers" in o3d_nir.info(coded(cloud.with_fields(columns))).models[0]


def test_a_surface_of_revolution_is_no_sweep():
    up, around = np.meshgrid(np.linspace(-1, 1, 40), np.linspace(0, 6.2, 90), indexing="ij")
    columns = [
        (part * np.pi).astype("f4").ravel()
        for part in (np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up))
    ]
    assert not has_lasers(columns) and has_lasers([sweep()[axis] for axis in AXES])
    coded(Cloud(dict(zip(AXES, columns, strict=True))))


def test_info_says_what_was_recognised():
    assert o3d_nir.info(coded(sweep(dual=True, blank=np.nan))).models == (
        "fields: scan 2 (a sweep of 16 lasers, 36,000 azimuths a turn, ranges 0.004 apart, "
        "dual returns, blank rows)",
    )


@pytest.mark.parametrize(
    "place", [lambda cloud: cloud, mounted, deskewed], ids=["raw", "mounted", "deskewed"]
)
def test_max_error_keeps_the_points_on_their_beams(place):
    cloud = place(sweep()).select(())
    data = o3d_nir.encode(cloud, effort="fast", max_error=0.03)
    moves = o3d_nir.decode(data).positions.astype("f8") - cloud.positions
    beams = place(at(sweep(), sweep().positions * 2)).positions - cloud.positions.astype("f8")
    across = np.cross(moves, beams / np.linalg.norm(beams, axis=1, keepdims=True))
    assert 0.02 < np.linalg.norm(moves, axis=1).max() <= 0.03 and np.abs(across).max() < 5e-4
    assert len(data) < 0.75 * len(coded(cloud))


def test_the_prior_gains_with_no_fit(plain):
    nothing = priming.Primed(None, [bytes(1 << 20)])
    with patch.object(
        priming, "prime", lambda _, __, uses, ___: nothing._replace(coded=nothing.coded * len(uses))
    ):
        assert plain < 0.98 * bits(sweep())


def test_a_corrected_prior_decodes_and_serves_a_later_job():
    cloud, later = (sweep(lasers=32, firings=900, seed=seed).select(()) for seed in (1, 2))
    # Ranges in steps of 1 and 16 in turn are unlike any that the prior has seen.
    lengths = np.linalg.norm(cloud.positions.astype("f8"), axis=1, keepdims=True)
    odd = np.arange(len(cloud))[:, None] % 32 < 16
    cloud = at(cloud, cloud.positions / lengths * (np.rint(lengths / 0.004) + 300 * odd) * 0.004)
    with patch.object(priming, "_RECIPE", priming.Recipe(150, 256, 1e-2, 64)):
        shared = Stream.from_bytes(coded(cloud, effort="default")).sections[0].shared
    assert SweepModel.from_bytes(shared).corrections.keys() == {Predicted.RANGE}
    assert np.float32(1e-40) * np.float32(2) > 0, "the fit left this thread flushing denormals"
    again = ScanEncoder().encode([sheet_of(later)], Job(parameters=SweepModel.from_bytes(shared)))
    columns = SweepModel.from_bytes(again.shared).decode(again.payloads[0], later.dtypes, len(later), None)
    assert again.shared == shared and Cloud(dict(zip(AXES, columns, strict=True))) == later


@contextmanager
def flushing_denormals():
    torch = pytest.importorskip("torch")
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def test_coding_threads_keep_denormals_whatever_the_caller_does():
    tiny = np.array([4], "u4").view("f4")
    with flushing_denormals():
        assert (tiny * 2).view("u4") == 0
        assert parallel_map(np.multiply, [tiny], [2])[0].view("u4") == 8


def test_a_level_laser_decodes_where_denormals_are_flushed(shared):
    """Its z is 0, whose neighbours among the floats are denormal."""
    data = coded(cloud := o3d_nir.read(shared / "data/sweeps/hdl32.ply").select(()))
    with flushing_denormals():
        decoded = o3d_nir.decode(data)
    assert decoded == cloud


def test_tiles_of_a_sweep_come_back():
    coded(sweep(lasers=32, firings=900), tile_rows=10_000)
