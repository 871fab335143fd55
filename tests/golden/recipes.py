"""How each golden stream was made from procedural clouds. A recipe takes the `ball` and `lidar` fixtures.

A later encoder may turn a recipe into other bytes. The stream that was committed stays.
"""

import io
from dataclasses import replace
from unittest.mock import ANY, patch

import numpy as np

from o3d_nir.bitstream import order
from o3d_nir.bitstream.boxes import Box, ModelId, Task
from o3d_nir.bitstream.container import Chunk, Section, Stream, checksum
from o3d_nir.bitstream.grid import UNIT_GRID, Scale
from o3d_nir.bitstream.index import Bounds, Joiner
from o3d_nir.cloud import AXES, CHANNELS, DTYPES, Cloud, Scaling, Source
from o3d_nir.codecs.multiscale import color, filtering, geometry, occupancy, splitting, upsampling
from o3d_nir.codecs.multiscale.cells import Lattice
from o3d_nir.codecs.multiscale.network import Network
from o3d_nir.codecs.scan import layouts
from o3d_nir.codecs.scan.beams import Rays, Sensor
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.codecs.scan.motion import Motion
from o3d_nir.codecs.scan.plan import Layout, Plan
from o3d_nir.decoder import decode
from o3d_nir.encoder import partition
from o3d_nir.entropy import arithmetic
from o3d_nir.kernels.keys import to_keys
from o3d_nir.kernels.learner import Rates

from ..bitstream.forced import (
    Forced,
    WholeRows,
    changed,
    coordinate_networks,
    corrected,
    fast,
    header_of,
    in_order,
    lossily,
    moving,
    on_voxels,
    shuffled,
    terrain,
    with_floats,
    with_section,
    wobbled,
)
from ..bitstream.small_sweeps import SMALL_SWEEPS, small_sweep

LATER = Section(7, ModelId("mesh", 2), b"shared", skippable=True)


def joined(*clouds):
    return Cloud({name: np.concatenate([cloud[name] for cloud in clouds]) for name in clouds[0].fields})


def moved(cloud, *offsets):
    return cloud.with_fields({axis: cloud[axis] + by for axis, by in zip(AXES, offsets, strict=True)})


def with_normals(cloud):
    normals = cloud.positions - cloud.positions.mean(axis=0)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    normals[:9], normals[9:18] = 0, np.nan
    return cloud.with_fields(dict(zip(("nx", "ny", "nz"), normals.T.astype("f4"), strict=True)))


def garish(cloud):
    rng = np.random.default_rng(0)
    return changed(cloud, lambda c: rng.choice(np.array([0, 1, 128, 255], "u1"), len(c)), CHANNELS)


def within(context, make, *arguments, **options):
    with context:
        return make(*arguments, **options)


def small_chunks():
    return patch.multiple(partition, _ONE_CHUNK=100, _PAIR_OF_CHUNKS=2000)


def far_apart(ball):
    """In the widest box, with voxels that share a bit of the windows' table, or a plane's entry."""
    some = ball(3, "i8")
    offsets = [(0, 0, 2099), (0, 1, 0), (4096, 4096, 4096), (0, 2062, 0), (1, 0, 1288), (2**20 - 9,) * 3]
    return moved(joined(*(moved(some, *offset) for offset in offsets)), 2**40, -(2**40), -5)


def solid():
    block = np.indices((8, 8, 8)).reshape(3, -1)
    return garish(Cloud(dict(zip(AXES + CHANNELS, [*block.astype("u1")] * 2, strict=True))))


def by_hand(cloud, stages=(), steps=(0, 0), rates=(127, 127, 127, 127), **header):
    """Multiscale models with settings that no encoder picks, and colour with no filter."""
    points, shipped = cloud.stack(AXES).astype(np.int64), Network.shipped
    stages = [
        geometry.Stage(pitch, density, upsampling.Selection(threshold * geometry.THRESHOLD_UNIT, pooling))
        for pitch, density, threshold, pooling in stages
    ]
    upsampler = shipped(upsampling.ROLE) if stages else None
    shape = geometry.GeometryParameters(shipped(occupancy.ROLE), Rates(*rates), stages, upsampler)
    lattice = Lattice(box := Box.around(points), shape.pitch)
    payload = shape.encode_cells(lattice, lattice.cells_of(to_keys(points - box.low)))
    points = shape.decode(payload, box, 1 << 16)
    paint = color.ColorParameters(
        color.Steps(*steps), shipped(splitting.LOSSY_ROLE if steps[0] else splitting.EXACT_ROLE)
    )
    wanted = np.resize(cloud.stack(CHANNELS), points.shape)
    painted = paint.encode(color.ColorTargets.of(points, box, wanted, exact=not steps[0]))[0]
    chunk = Chunk(len(points), box, [payload, painted], b"")
    return digested(replace(header_of(cloud), **header), shape, paint, chunk)


def digested(header, shape, paint, chunk):
    """A stream of one chunk, with the digest of whatever it decodes to."""
    sections = [
        Section(Task.GEOMETRY, geometry.MODEL, shape.to_bytes()),
        Section(Task.COLOR, color.MODEL, paint.to_bytes()),
    ]
    with patch.object(decode, "checksum", return_value=ANY):
        cloud = decode.decode_stream(Stream(header, sections, [chunk]))
    return Stream(header, sections, [replace(chunk, digest=checksum(cloud.fields.values()))]).to_bytes()


def from_noise(like):
    """Payloads of random bytes, which go where no encoder does: densities above 24, colours beyond RGB."""
    rng, shipped, box = np.random.default_rng(0), Network.shipped, Box((0, 0, 0), (15, 15, 15))
    shape = geometry.GeometryParameters(shipped(occupancy.ROLE), Rates(16, 5, 1, 4))
    with corrected(3, 0.02):
        harsh = Network.shipped(filtering.ROLE)
    paint = color.ColorParameters(color.Steps(30000, 30000), shipped(splitting.LOSSY_ROLE), harsh)
    payloads = [b"\1" + rng.bytes(500), b"\0" + rng.bytes(2000)]
    rows = len(shape.decode(payloads[0], box, 16**3))
    return digested(header_of(like), shape, paint, Chunk(rows, box, payloads, b""))


def wild_lidar(rows=520):
    """A sensor that has nothing to do with its points, which reach from the origin to beyond its limits."""
    rng = np.random.default_rng(0)
    points = rng.integers(-(2**37), 2**37, (rows, 3)) >> rng.integers(0, 38, (rows, 3)) * (
        rng.random((rows, 1)) < 0.9
    )
    points[9] = 0
    lasers = rng.integers(-(2**36), 2**36, (rows // 2, 5)) >> rng.integers(25, 36, (rows // 2, 5))
    sensor = Sensor(np.arange(0, rows + 1, 2), lasers, 9, -(2**20), 2.5, 16)
    rays, coder = Rays(*np.zeros((2, rows), np.int64), points), arithmetic.writer(100 * rows)
    sensor.walk(coder, rays)
    none = (np.zeros(0, np.int64),) * 3
    motion = Motion(np.array([0.5, -0.5, 0.5, 100, -100, 0]), none, none)
    cloud = Cloud(dict(zip(AXES, motion.values(points, [np.dtype("f4")] * 3), strict=True)))
    plan = Plan(Layout(), {}, motion, sensor, arithmetic.finish(coder))
    with patch.object(layouts, "plan", return_value=(plan, {0: rays.steps, 1: rays.ranges})):
        return in_order(cloud, Forced(5, 0.1))


class NoContexts(Forced):
    def _method(self, *arguments):
        return replace(super()._method(*arguments), contexts=0)


def typed(*types):
    return dict(zip(AXES + CHANNELS, map(np.dtype, types), strict=True))


def with_strays(cloud):
    """Repeated rows, and rows on no voxel."""
    cloud = cloud.take(np.append(np.arange(len(cloud)), [7, 7, 20, 21, 22, 23]))
    x = cloud["x"].copy()
    x[-4:] = np.nan, -0.0, 0.3, -np.inf
    return cloud.with_fields({"x": x})


def sorted_by(number, ball):
    """Wide enough to need all 21 bits of a key."""
    some = ball(2, "i4").select(())
    cloud = joined(
        *(moved(some, *by) for by in [(-3, -3, -3), (5000, 0, 2**19), (0, 2**19, 5000), (2**19, 5000, 0)])
    )
    cloud = cloud.take(np.append(np.arange(0, len(cloud), 3), 6))
    keys = order.sort_keys(number, cloud.stack(AXES).astype(np.int64))
    return on_voxels(cloud.take(np.argsort(keys, kind="stable")), ScanEncoder())


def every_field(rows=60):
    """Each type, each name that has a number, and a name that is not UTF-8."""
    rng = np.random.default_rng(0)
    names = [*CHANNELS, "alpha", "nx", "ny", "nz", "intensity", "classification", "höhe", "h\udcf6he"]
    noise = [rng.integers(0, 256, rows * dtype.itemsize, "u1").view(dtype) for dtype in DTYPES[:-1]]
    others = {"": rng.random(rows) < 0.1, "steps": np.arange(rows, dtype="i2") * -321, "same": np.ones(rows)}
    return terrain(rows).with_fields(dict(zip(names, noise, strict=True)) | others)


def every_form(rows=140):
    rng, columns = np.random.default_rng(0), {}
    for first, last in (("f2", "f2"), ("f4", "f4"), ("f8", "f8"), ("f4", "f8")):
        values = {
            "indexed": rng.choice([*rng.normal(0, 1, 9) ** 5, np.nan], rows),
            "scaled": np.append(rng.integers(-300, 300, rows - 2) / 10, [-0.0, np.inf]),
            "fixed": np.append(rng.normal(0, 3, rows - 3), [0, 1e-7, np.nan]),
        }
        columns |= {f"{name} {first} {last}": v.astype(first).astype(last) for name, v in values.items()}
    return terrain(rows).select(()).with_fields(columns)


def recurring(rows):
    """Long repeats for LZMA, in columns too wide for any predictor."""
    rng = np.random.default_rng(0)
    pattern, steps = (
        np.resize(rng.integers(-(2**62), 2**62, 30), rows),
        np.resize(rng.integers(-99, 99, 30), rows),
    )
    return terrain(rows).select(()).with_fields({"pattern": pattern, "walk": 2**60 + steps.cumsum()})


def matching():
    cloud = terrain(70).select(["label"])
    return cloud.with_fields({f"f{k}": cloud["z"] % (5 + 20 * k) for k in range(9)})


def not_finite():
    cloud = terrain(130)
    x = cloud["x"] / 8
    x[[3, 4, 50, 51, 90]] = np.nan, np.nan, np.inf, -1e300, -0.0
    return cloud.with_fields({"x": x, "more": cloud["ring"]})


def long_series(rows=2**17 + 1):
    """Enough rows for the mixer's largest tables and fullest counts."""
    rng, zeros = np.random.default_rng(0), np.zeros(rows, "i4")
    jumps = rng.integers(-999, 999, rows) * (rng.random(rows) < 0.005)
    return Cloud({"x": zeros, "y": jumps.cumsum(dtype="i4"), "z": zeros})


def beside_voxels(ball, layout):
    cloud = shuffled(ball(3).select(()))
    others = {name: column for name, column in terrain(len(cloud)).fields.items() if name not in AXES}
    return on_voxels(cloud.with_fields(others), Forced(0, 0.1, layout))


def tiles(streams, weave=None):
    streams = [Stream.from_bytes(one) if isinstance(one, bytes) else one for one in streams]
    joiner, file = Joiner(replace(streams[0].header, grid=UNIT_GRID, order=0), io.BytesIO()), io.BytesIO()
    for numbers in weave or ():
        joiner.add_weave(numbers)
    for stream in streams:
        joiner.add(stream, Bounds.around(decode.decode_stream(stream).positions))
    joiner.write(file)
    return file.getvalue()


def unlike_tiles(ball):
    """Each has its own grid, colour scale, order or models, and one has no rows."""
    some = changed(ball(4), lambda c: c.astype("u2"), CHANNELS)
    other = changed(changed(some, lambda v: v / 4 + 20), lambda c: c * 257, CHANNELS).take(
        slice(None, None, -1)
    )
    plain = Stream.from_bytes(in_order(changed(some.take(slice(5)), lambda v: v * np.nan), WholeRows()))
    return tiles([fast(some), fast(other), fast(some.take(slice(0))), with_section(plain, LATER, b"faces")])


def many_tiles(count=258):
    """Their numbers need two bytes, and the weave has two chunks."""
    rows = Cloud(dict.fromkeys(AXES, np.arange(count, dtype="u2")))
    streams = [in_order(rows.take([i, i - 1]), WholeRows()) for i in range(count)]
    return tiles(streams, np.array_split(np.random.default_rng(0).permutation(2 * count) // 2, 2))


def with_every_option(ball):
    scaling = Scaling((0.5, 0.5, 0.25), (1e6, -2.0, 3.0))
    cloud = Cloud(
        changed(ball(7, "i4"), lambda c: c.astype("u2") * 257, CHANNELS).fields,
        scaling,
        Source("e57", b"\0?"),
    )
    return fast(changed(cloud, lambda v: v * 10 + np.arange(len(v), dtype="i4") % 7), max_error=3)


def off_grid(cloud):
    rng = np.random.default_rng(0)
    return changed(cloud, lambda v: (v + rng.normal(0, 0.3, len(v))).astype("f2"))


CONTAINER = {
    "empty": lambda ball, lidar: fast(ball(2).take(slice(0))),
    "every-option": lambda ball, lidar: with_every_option(ball),
    "grid-millimetres": lambda ball, lidar: fast(changed(ball(5, "f8"), lambda v: (v * 3 - 20) / 1000)),
    "grid-unit-colours": lambda ball, lidar: fast(
        changed(ball(5), lambda c: (c / 255).astype("f4"), CHANNELS)
    ),
    "grid-clamped-floats": lambda ball, lidar: by_hand(
        moved(ball(3), -4, -4, -4),
        dtypes=typed("f2", "f4", "f8", "f2", "u1", "?"),
        grid=(Scale(30000), Scale(1, 3, 2**24), Scale(2**62, 2**62 - 1, -(2**53))),
        color_scale=Scale(3, 2, -301),
    ),
    "grid-clamped-integers": lambda ball, lidar: by_hand(
        moved(ball(3), -4, -4, -4),
        dtypes=typed("i1", "u8", "i8", "u2", "i2", "u4"),
        grid=(Scale(101, 2), Scale(2**62), Scale(2**62)),
        color_scale=Scale(900, 1, -80000),
    ),
    "order-listed": lambda ball, lidar: on_voxels(shuffled(with_strays(ball(3))), ScanEncoder()),
    **{f"order-{n:02}": lambda ball, lidar, n=n: sorted_by(n, ball) for n in order.SORTED},
    "skippable": lambda ball, lidar: with_section(
        Stream.from_bytes(fast(ball(4))), LATER, b"faces"
    ).to_bytes(),
    "field-errors": lambda ball, lidar: fast(lidar(2, 150), field_error={"intensity": 0.03}),
    "directions": lambda ball, lidar: fast(with_normals(ball(5).select(())), quality=7),
    "tiles-unlike": lambda ball, lidar: unlike_tiles(ball),
    "tiles-woven": lambda ball, lidar: fast(shuffled(ball(10).select(())), tile_rows=1000),
    "tiles-woven-many": lambda ball, lidar: many_tiles(),
}

MULTISCALE = {
    "levels-exact": lambda ball, lidar: on_voxels(with_strays(moved(ball(9), -9, -9, -9)), ScanEncoder()),
    "levels-lossy": lambda ball, lidar: fast(ball(12), quality=6),
    "levels-seams": lambda ball, lidar: within(
        small_chunks(), fast, moved(ball(16), -30, -30, -30), quality=4.6
    ),
    "levels-tiles": lambda ball, lidar: fast(moved(ball(10), -40, -40, -40), quality=5, tile_rows=1000),
    "exact-corrected": lambda ball, lidar: within(corrected(0.05, 0.02), on_voxels, ball(6), WholeRows()),
    "exact-overflowing": lambda ball, lidar: within(
        corrected(40, 0.03), on_voxels, garish(ball(4)), WholeRows()
    ),
    "exact-far-apart": lambda ball, lidar: on_voxels(far_apart(ball), ScanEncoder()),
    "exact-one-voxel": lambda ball, lidar: on_voxels(ball(2).take([3]), WholeRows()),
    "exact-solid": lambda ball, lidar: by_hand(solid()),
    **{
        f"lossy-quality-{name}": lambda ball, lidar, q=quality: lossily(moved(ball(10), -17, -17, -17), q)
        for name, quality in {
            "lowest": -4,
            "1": 1,
            "3_5": 3.5,
            "7": 7,
            "8_4": 8.4,
            "9": 9,
            "highest": 16,
        }.items()
    },
    "lossy-corrected": lambda ball, lidar: within(corrected(0.05, 0.005), lossily, ball(8), 4),
    "lossy-first-layers": lambda ball, lidar: within(corrected(0.05, 0.002, True), lossily, ball(6), 4),
    "lossy-overflowing": lambda ball, lidar: within(corrected(60, 0.015), lossily, garish(ball(5)), 5),
    "lossy-four-stages": lambda ball, lidar: by_hand(
        garish(ball(10)), [(2880, 31, 127, 8), (1500, 0, 20, 0), (800, 12, 40, 3), (241, 22, 0, 5)], (1, 1)
    ),
    "lossy-longest-steps": lambda ball, lidar: by_hand(
        garish(ball(6)), [(480, 22, 64, 4)], (2**18, 9000), (0,) * 4
    ),
    "lossy-with-fields": lambda ball, lidar: fast(
        with_floats(ball(7)), geometry_quality=6, fields=["flag", *CHANNELS]
    ),
    "lossy-noise": lambda ball, lidar: from_noise(ball(2)),
    "lossy-colour-only": lambda ball, lidar: fast(ball(8), color_quality=7),
    "lossy-colour-off-grid": lambda ball, lidar: fast(off_grid(ball(6)), color_quality=5),
}

COORDINATE = {
    "coordinate": lambda ball, lidar: coordinate_networks((3, True, 16, 9, 2), threshold=0),
    "coordinate-no-pi": lambda ball, lidar: coordinate_networks(
        (22, False, 7, 5, 1), cube_bits=3, threshold=300
    ),
    "coordinate-no-blocks": lambda ball, lidar: coordinate_networks((0, True, 5, 1, 0), cube_bits=0),
    "coordinate-pruned": lambda ball, lidar: coordinate_networks((2, True, 24, 12, 3), 1, 0.12, 1, 0),
    "coordinate-overflowing": lambda ball, lidar: coordinate_networks((2, True, 20, 20, 2), 9, 1, 2, 0),
}

SCAN = {
    "scan-types": lambda ball, lidar: in_order(every_field(), ScanEncoder()),
    "scan-whole-rows": lambda ball, lidar: in_order(every_field(10), WholeRows()),
    "scan-forms": lambda ball, lidar: in_order(every_form(), Forced()),
    "scan-lzma": lambda ball, lidar: in_order(recurring(400), Forced()),
    "scan-long": lambda ball, lidar: in_order(long_series(), Forced()),
    **{
        f"scan-{name}-{seed}": lambda ball, lidar, seed=seed, size=size: in_order(
            terrain(130, seed), Forced(seed, size)
        )
        for name, size, seeds in (
            ("counted", 0, range(5)),
            ("networks", 0.1, (0, 5)),
            ("overflowing", 40, (3,)),
        )
        for seed in seeds
    },
    "scan-early": lambda ball, lidar: in_order(terrain(130), Forced(1, 0, Layout((4, 0)))),
    "scan-tracks": lambda ball, lidar: in_order(terrain(130), Forced(2, 0, Layout((0, 5), tracks=True))),
    "scan-interleave": lambda ball, lidar: in_order(terrain(130), Forced(3, 0, Layout((0,), interleave=3))),
    "scan-stride": lambda ball, lidar: in_order(terrain(130), Forced(4, 0, Layout(stride=13))),
    "scan-match": lambda ball, lidar: in_order(matching(), Forced()),
    "scan-not-finite": lambda ball, lidar: in_order(not_finite(), Forced(2)),
    "scan-beside-voxels": lambda ball, lidar: beside_voxels(ball, Layout((0,), tracks=True)),
    "scan-no-contexts": lambda ball, lidar: in_order(terrain(40).select(()), NoContexts()),
    "lidar-wild": lambda ball, lidar: wild_lidar(),
    "lidar": lambda ball, lidar: fast(lidar(4, 300)),
    "lidar-max-error": lambda ball, lidar: fast(lidar(4, 300), max_error=0.02),
    "lidar-networks": lambda ball, lidar: in_order(lidar(3, 150, True), Forced(3, 0.1)),
    "lidar-no-grid": lambda ball, lidar: in_order(lidar(3, 150, millimetres=False), Forced(3)),
    "lidar-following": lambda ball, lidar: in_order(wobbled(lidar(2, 150, True)), Forced(1)),
    "lidar-motion-f4": lambda ball, lidar: moving(lidar(2, 150), "f4"),
    "lidar-motion-f8": lambda ball, lidar: moving(lidar(2, 150), "f8"),
}

SWEEPS = {f"sweep-{name}": lambda ball, lidar, name=name: small_sweep(name) for name in SMALL_SWEEPS}

RECIPES = CONTAINER | MULTISCALE | COORDINATE | SCAN | SWEEPS
