"""Damage under right checksums ends in a refusal or in the right result: never a crash or a warning.

For a longer hunt, raise O3D_NIR_FUZZ_CASES, and set NUMBA_BOUNDSCHECK=1 with an empty NUMBA_CACHE_DIR.
"""

import os
import random
from contextlib import suppress
from unittest.mock import ANY, patch

import pytest

import o3d_nir
from o3d_nir import NirError
from o3d_nir.cloud import CHANNELS, Cloud, bits
from o3d_nir.codecs.scan.plan import Layout
from o3d_nir.decoder import decode

from .damage import Victim
from .forced import (
    Forced,
    WholeRows,
    coordinate_networks,
    fast,
    in_order,
    moving,
    on_voxels,
    shuffled,
    terrain,
    with_floats,
    wobbled,
)
from .small_sweeps import small_sweep

CASES = int(os.environ.get("O3D_NIR_FUZZ_CASES", 30))
MOST_ROWS = 5000
"""A stream that declares more takes as long as a sound one of that size."""

pytestmark = pytest.mark.filterwarnings("error")


STREAMS = {
    "exact": lambda ball, lidar: on_voxels(with_floats(shuffled(ball(3))), Forced(0, 0.1)),
    "lossy": lambda ball, lidar: fast(ball(9), quality=3),
    "colour on no grid": lambda ball, lidar: fast(wobbled(ball(4)), color_quality=3),
    "coordinate networks": lambda ball, lidar: coordinate_networks(),
    "tracks": lambda ball, lidar: in_order(
        with_floats(terrain(130)), Forced(0, 0.1, Layout((0,), tracks=True))
    ),
    "raster": lambda ball, lidar: in_order(terrain(130), Forced(1, 0, Layout(interleave=3, stride=13))),
    "whole rows": lambda ball, lidar: in_order(with_floats(terrain(40)), WholeRows()),
    "sensor": lambda ball, lidar: in_order(lidar(2, 150, millimetres=False), Forced(2, 0.1)),
    "following sensor": lambda ball, lidar: in_order(wobbled(lidar(2, 150, True)), Forced(3)),
    "motion": lambda ball, lidar: moving(lidar(2, 150)),
    "sweep with fields": lambda ball, lidar: small_sweep("fields"),
    "shaken sweep": lambda ball, lidar: small_sweep("shaken"),
    "lossy tiles": lambda ball, lidar: fast(ball(10), quality=2, tile_rows=1000),
    "woven tiles": lambda ball, lidar: fast(shuffled(ball(10).select(())), tile_rows=1000),
}
SUFFIXES = [".ply", ".pcd", ".las", ".laz", ".bin", ".txt", ".pts", ".csv", ".npy"]


def from_a_file(cloud, path):
    cloud = cloud.with_fields({"intensity": cloud["red"].astype("u2")})
    others = {"label": cloud["blue"].astype("u4"), "extra": cloud["x"] / 3} if path.suffix != ".pts" else {}
    cloud = cloud.with_fields(others)
    o3d_nir.write(path, cloud.select(["intensity", "label"]) if path.suffix == ".bin" else cloud)
    return in_order(o3d_nir.read(path), WholeRows())


def sorted_rows(cloud):
    return sorted(zip(*(bits(column).tolist() for column in cloud.fields.values()), strict=True))


def exercise(victim, data, rng, folder, suffix):
    """Every way to read a stream. Returns whether the whole was decoded."""
    with suppress(NirError):
        if o3d_nir.info(data).rows > MOST_ROWS:
            return False
    cloud = None
    with suppress(NirError):
        cloud = o3d_nir.decode(data)
    # No digest covers the names and types in the head, or the order that it gives.
    if cloud and cloud.dtypes == victim.cloud.dtypes:
        assert sorted_rows(cloud) == sorted_rows(victim.cloud)
        assert Cloud(cloud.fields) == Cloud(victim.cloud.fields) or o3d_nir.info(data).order != victim.order
    # Whoever made the stream may have mended its digests too, so what comes after them must also hold.
    part = rng.choice([{}, {"box": [-9, -9, 8, 8]}, {"level": 1}, {"level": 2, "fields": CHANNELS[:1]}])
    (folder / "damaged.nir").write_bytes(data)
    with patch.object(decode, "checksum", return_value=ANY), suppress(NirError):
        o3d_nir.decode_file(folder / "damaged.nir", folder / f"out{suffix}", force=True, workers=1, **part)
    return cloud is not None


@pytest.mark.parametrize("name", [*STREAMS, *SUFFIXES])
def test_damage_is_refused_or_harmless(name, ball, lidar, tmp_path):
    data = STREAMS[name](ball, lidar) if name in STREAMS else from_a_file(ball(2), tmp_path / f"in{name}")
    victim, decoded = Victim(data), []
    for case in range(CASES):
        rng = random.Random(f"{name} {case}")
        suffix = name if name in SUFFIXES else rng.choice(SUFFIXES)
        decoded.append(exercise(victim, victim.damaged(rng), rng, tmp_path, suffix))
    assert any(decoded) and not all(decoded)
