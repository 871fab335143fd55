"""Clouds as lidar drivers write them, from the packets of a simulated sensor.

The drivers use NumPy's trigonometry and float32 arithmetic, and none of the codec's.
"""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from o3d_nir import Cloud
from o3d_nir.cloud import AXES
from o3d_nir.codecs.scan.pretraining.scenery import Scenery
from o3d_nir.codecs.scan.pretraining.simulation import COUNTS, Simulator

F4 = np.float32


def _sine(angles):
    return np.sin(np.asarray(angles, np.float64)).astype(F4)


def _cosine(angles):
    return np.cos(np.asarray(angles, np.float64)).astype(F4)


def in_doubles(ticks, offsets, elevations, ranges, step):
    azimuths, up = np.radians(ticks / 100 + offsets), np.radians(elevations)
    flat = ranges * step * np.cos(up)
    return flat * np.sin(azimuths), flat * np.cos(azimuths), ranges * step * np.sin(up)


def with_a_table(ticks, offsets, elevations, ranges, step):
    """Offsets are rounded to whole ticks, which index a table of float32 sines."""
    azimuths = np.radians((ticks + np.rint(offsets * 100)) % COUNTS / 100).astype(F4)
    distances, up = ranges.astype(F4) * F4(step), np.radians(elevations).astype(F4)
    flat = distances * _cosine(up)
    return flat * _cosine(azimuths), -(flat * _sine(azimuths)), distances * _sine(up)


def adding_radians(ticks, offsets, elevations, ranges, step):
    azimuths = np.radians(ticks / 100).astype(F4) + np.radians(offsets).astype(F4)
    distances, up = (ranges * step).astype(F4), np.radians(elevations).astype(F4)
    flat = distances * _cosine(up)
    return flat * _sine(azimuths), flat * _cosine(azimuths), distances * _sine(up)


def adding_degrees(ticks, offsets, elevations, ranges, step):
    azimuths = (ticks.astype(F4) * F4(0.01) + offsets.astype(F4)) * F4(np.pi / 180)
    distances, up = (ranges * step).astype(F4), np.radians(elevations).astype(F4)
    level = _cosine(up)
    return (
        distances * (level * _cosine(azimuths)),
        distances * (level * _sine(azimuths)),
        distances * _sine(up),
    )


def by_the_addition_theorem(ticks, offsets, elevations, ranges, step):
    rotor, own = np.radians(ticks / 100).astype(F4), np.radians(offsets).astype(F4)
    cosines = _cosine(rotor) * _cosine(own) - _sine(rotor) * _sine(own)
    sines = _sine(rotor) * _cosine(own) + _cosine(rotor) * _sine(own)
    distances, up = ranges.astype(F4) * F4(step), np.radians(elevations).astype(F4)
    flat = distances * _cosine(up)
    return flat * cosines, -(flat * sines), distances * _sine(up)


def from_a_circle(ticks, offsets, elevations, ranges, step):
    """The beams start 16 mm from the axis, and 36 mm above the origin."""
    rotor = np.radians(ticks / 100)
    x, y, z = in_doubles(ticks, offsets, elevations, ranges - 0.016 / step, step)
    return x + 0.016 * np.sin(rotor), y + 0.016 * np.cos(rotor), z + 0.036


def in_two_blocks(ticks, offsets, elevations, ranges, step):
    """Each beam has its own height, passes beside the axis, and has its own zero of range."""
    azimuths, side = np.radians(ticks / 100 + offsets), 0.026 * np.sign(offsets)
    x, y, z = in_doubles(ticks, offsets, elevations, ranges + elevations / 7, step)
    return x + side * np.cos(azimuths), y - side * np.sin(azimuths), z + 0.15 + elevations / 500


@cache
def _scanned(lasers, firings, pitch, dual, seed):
    random = np.random.default_rng(seed)
    spread = np.linspace(-1, 1, lasers)
    elevations = (10 * spread + 8 * spread**3 - 6).round(3)[random.permutation(lasers)]
    simulator = Simulator(elevations, np.resize([-1.042, 3.125, -5.208, 1.042], lasers), pitch, dual=dual)
    return simulator, simulator.scan(Scenery.random(random), random, firings)


def sweep(
    driver=adding_radians, lasers=16, firings=360, *, order="firings", blank=None, dual=False, seed=1, pitch=0
):
    """A turn with x, y, z, intensity, ring, distance, azimuth and time. `order` may also be "rings".

    Pulses with no return have no row, unless their positions are to be `blank`.
    """
    simulator, packets = _scanned(lasers, firings, pitch or COUNTS // firings, dual, seed)
    kept = packets.ranges > 0
    kept[..., 1] |= blank is not None
    places = np.nonzero(kept)
    if order == "rings":
        places = tuple(index[np.argsort(places[1], kind="stable")] for index in places)
    firing, laser, _ = places
    ticks, offsets, ranges = packets.ticks[firing], simulator.offsets[laser], packets.ranges[places]
    positions = np.array(driver(ticks, offsets, simulator.elevations[laser], ranges, simulator.step), F4)
    positions[:, ranges == 0] = blank
    others = {
        "intensity": packets.intensities[places],
        "ring": np.argsort(np.argsort(simulator.elevations)).astype("u2")[laser],
        "distance": (ranges * simulator.step).astype(F4),
        "azimuth": np.radians(ticks / 100).astype(F4) + np.radians(offsets).astype(F4),
        "time": (firing * 55296 + laser * 2304 // (lasers // 16 or 1)).astype("u4"),
    }
    return Cloud(dict(zip(AXES, positions, strict=True)) | others)


def at(cloud, positions, dtype=F4):
    return cloud.with_fields(dict(zip(AXES, positions.T.astype(dtype), strict=True)))


def mounted(cloud, rotation=(0.02, -0.05, 1.0), origin=(1.2, -0.3, 1.9)):
    """The cloud in the frame of a vehicle that carries the lidar."""
    return at(cloud, Rotation.from_rotvec(rotation).apply(cloud.positions.astype("f8")) + origin)


def deskewed(cloud, spin=(0.002, -0.001, 0.02), travel=(1.1, 0.05, 0.01)):
    """The cloud after a correction for the vehicle's motion during it, by each row's time."""
    share = (cloud["time"] / cloud["time"].max() - 1)[:, None]
    return at(cloud, Rotation.from_rotvec(share * spin).apply(cloud.positions.astype("f8")) + share * travel)


def with_clutter(cloud, share, seed=0):
    """This share of the rows is moved off its beams."""
    random, positions = np.random.default_rng(seed), cloud.positions.astype("f8")
    rows = random.random(len(cloud)) < share
    positions[rows] += random.normal(0, 0.3, (rows.sum(), 3))
    return at(cloud, positions)
