"""Streams of sweeps that are short enough for the second decoder, and between them use all of the format."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import simulated
from simulated import at, deskewed, mounted, sweep, with_clutter

from o3d_nir.bitstream.container import Stream
from o3d_nir.codecs.scan.sweep import calibration, deskewing, priming
from o3d_nir.codecs.scan.sweep.sweep_model import corrected
from o3d_nir.entropy.weights import Weights

from .forced import fast


def _small(driver=simulated.adding_radians, **layout):
    return sweep(driver, 8, 150, **layout)


def _with_fields():
    cloud = _small(dual=True, blank=np.nan)
    others = {
        "range": np.rint(cloud["distance"] / 0.004).astype("u2"),
        "norm": np.linalg.norm(np.nan_to_num(cloud.positions.astype("f8")), axis=1).astype("f4"),
        "bearing": (np.degrees(cloud["azimuth"].astype("f8")) % 360).astype("f4"),
    }
    return fast(with_clutter(cloud, 0.02).with_fields(others))


def _shaken():
    """With shakes and nudges, whether or not they pay."""
    adjusted, random = deskewing.adjusted, np.random.default_rng(0)

    def shake(geometry, returns, known):
        geometry = adjusted(geometry, returns, known)
        geometry.shots.nudges[known] = random.integers(-2, 3, len(known))
        return replace(geometry, pose=replace(geometry.pose, shakes=random.integers(-9, 9, (100, 6))))

    with patch.object(deskewing, "adjusted", shake):
        return fast(mounted(deskewed(_small(), travel=(0.2, 0, 0), spin=(0, 0.001, 0))).select(["ring"]))


def _corrected():
    prime, random = priming.prime, np.random.default_rng(0)

    def correct(predicted, expert, uses, job):
        changes = [np.zeros_like(tensor) for tensor in expert.weights.levels]
        changes[-1] = random.integers(-1, 2, changes[-1].shape)
        correction = Weights(changes, 64)
        return priming.Primed(correction, prime(predicted, corrected(expert, correction), uses, job).coded)

    with patch.object(priming, "prime", correct):
        return fast(_small(simulated.by_the_addition_theorem).select(["intensity"]))


def _rounded():
    cloud = _small(simulated.from_a_circle, order="rings").select(())
    return fast(at(cloud, cloud.positions.astype("f8").round(4)[:, [2, 0, 1]], "f8"))


def _widened():
    cloud = _small(simulated.adding_degrees).select(())
    return fast(at(cloud, cloud.positions, "f8"))


SMALL_SWEEPS = {
    "fields": _with_fields,
    "shaken": _shaken,
    "corrected": _corrected,
    "rounded": _rounded,
    "widened": _widened,
}


def small_sweep(name):
    with patch.object(calibration, "LEAST_RETURNS", 512):
        data = SMALL_SWEEPS[name]()
    assert Stream.from_bytes(data).chunks[0].payloads[0][0] == 65
    return data
