"""The decoder in second/ follows docs/format.md and docs/format-multiscale.md, and imports none of our code.

If a change to the format fails a test here, change those pages and that decoder with it.
"""

import numpy as np
import pytest

import o3d_nir
from o3d_nir.bitstream import order
from o3d_nir.cloud import AXES, CHANNELS, Cloud, Scaling, Source
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.encoder import partition

from .forced import changed, corrected, lossily, on_voxels
from .second.container import File


def decoded_twice(cloud, **options):
    """What the second decoder makes of the cloud's stream, once it has agreed with the first."""
    data = o3d_nir.encode(cloud, effort="fast", **options)
    second, first = File(data), o3d_nir.decode(data)
    assert Cloud(second.table, first.scaling) == first
    assert Source(second.format, second.source) == first.source
    return second


def test_exact_geometry_and_colour(ball):
    file = decoded_twice(changed(ball(6), lambda v: v - 9))
    assert not file.models[0].stages and file.models[1].exact


def test_lossy_colour_with_its_filter(ball):
    assert decoded_twice(ball(8), color_quality=7).models[1].filter


@pytest.mark.parametrize(
    ("quality", "stages", "whole"),
    [
        (1, 3, True),
        (3.5, 2, False),
        (5, 2, True),
        (6, 1, True),
        (7, 1, False),
        (8.4, 1, False),
        (9, 1, False),
    ],
)
def test_lossy_geometry(ball, quality, stages, whole):
    file = decoded_twice(changed(ball(10).select(()), lambda v: v - 17), quality=quality)
    pitches = [stage[0] for stage in file.models[0].stages]
    assert (len(pitches), pitches[0] % 240 == 0) == (stages, whole)


def test_seams_along_several_axes(ball, monkeypatch):
    monkeypatch.setattr(partition, "_ONE_CHUNK", 100)
    monkeypatch.setattr(partition, "_PAIR_OF_CHUNKS", 2000)
    file = decoded_twice(changed(ball(16).select(()), lambda v: v - 30), quality=4.6)
    assert len(file.payloads) == 4 and all(payloads[0][0].bit_count() > 1 for payloads in file.payloads)


def test_tiles_with_grids_and_orders_of_their_own(ball):
    first = ball(8).select(()).take(slice(600))
    second = changed(first.take(slice(None, None, -1)), lambda v: v / 4)
    cloud = Cloud({axis: np.concatenate([first[axis], second[axis]]) for axis in AXES})
    file = decoded_twice(cloud, tile_rows=1000)
    assert Cloud(file.table) == cloud
    assert file.bounds == [
        [*part.positions.min(axis=0), *part.positions.max(axis=0)] for part in (first, second)
    ]


def test_woven_tiles(ball):
    cloud = ball(10).select(())
    cloud = cloud.take(np.random.default_rng(0).permutation(len(cloud)))
    file = decoded_twice(cloud, tile_rows=1000)
    assert set(file.weave) == {0, 1} and Cloud(file.table) == cloud


def test_lossy_tiles_with_seams(ball):
    file = decoded_twice(changed(ball(10), lambda v: v - 40), quality=5, tile_rows=1000)
    assert len(file.tiles) == 2 and all(payloads[0][0] and payloads[1][0] for payloads in file.payloads)


@pytest.mark.parametrize("size", [0.01, 40], ids=["small", "overflowing"])
def test_corrected_networks(ball, size):
    with corrected(size):
        data = lossily(ball(4), 5)
    assert Cloud(File(data).table) == o3d_nir.decode(data)


def test_colour_on_positions_that_are_on_no_grid(ball):
    rng = np.random.default_rng(0)
    file = decoded_twice(changed(ball(6), lambda v: v + rng.normal(0, 0.3, len(v))), color_quality=5)
    assert set(file.payloads[0]) == {1, 2}


@pytest.mark.parametrize(
    ("position", "colour", "grid", "scale"),
    [
        (
            lambda v: (v.astype("f8") * 3 - 20) / 1000,
            lambda c: c.astype("u2") * 257,
            (3, 1000, 1),
            (257, 1, 0),
        ),
        (lambda v: v.astype("i2") * 4 - 21, lambda c: (c / 255).astype("f4"), (4, 1, 3), (1, 255, 0)),
    ],
    ids=["millimetres", "integers"],
)
def test_grids_and_colour_scales(ball, position, colour, grid, scale):
    file = decoded_twice(changed(changed(ball(5), position), colour, CHANNELS))
    assert (file.grid[0], file.color_scale) == (grid, scale)


def test_the_optional_fields_of_the_header(ball):
    scaling = Scaling((0.5, 0.5, 0.25), (1e6, -2.0, 3.0))
    cloud = Cloud(ball(7, "i4").select(()).fields, scaling, Source("kitti", b"what surrounded the table"))
    file = decoded_twice(changed(cloud, lambda v: v * 10 + np.arange(len(v), dtype="i4") % 7), max_error=3)
    assert (file.scaling, file.error_bound, file.losses) == ([*scaling.scale, *scaling.offset], 3, 4)


@pytest.mark.parametrize("number", range(1, 14))
def test_row_orders_with_a_repeated_row(ball, number):
    cloud = changed(ball(4).select(()), lambda v: v - 3)
    cloud = cloud.take(np.append(np.arange(len(cloud)), 7))
    rng, positions = np.random.default_rng(0), cloud.stack(AXES).astype(np.int64)
    keys = rng.random(len(cloud)) if number == order.LISTED else order.sort_keys(number, positions)
    cloud = cloud.take(np.argsort(keys, kind="stable"))
    file = File(on_voxels(cloud, ScanEncoder()))
    assert (file.order, Cloud(file.table)) == (number, cloud)
