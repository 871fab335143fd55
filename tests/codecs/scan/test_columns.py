import lzma

import numpy as np
import pytest

import o3d_nir
from o3d_nir import Cloud
from o3d_nir.bitstream.boxes import Task
from o3d_nir.cloud import AXES, DTYPES
from o3d_nir.codecs.base import Columns, Job
from o3d_nir.codecs.fit_tasks import Recipe
from o3d_nir.codecs.registry import find_decoder
from o3d_nir.codecs.scan.encoder import ScanEncoder
from o3d_nir.codecs.scan.model import ScanModel
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options

FAST = Job(effort="fast")


def sheet_of(**columns):
    return Columns([(name, column.dtype) for name, column in columns.items()], list(columns.values()))


def walk(rows, seed=0):
    steps = np.random.default_rng(seed).integers(-3, 4, (3, rows))
    return dict(zip(AXES, steps.cumsum(axis=1).astype("i4"), strict=True))


def size(chunk, job=FAST, encoder=ScanEncoder()):  # noqa: B008
    coded = encoder.encode([chunk], job)
    model = find_decoder(Task.FIELDS, coded.model)(coded.shared)
    decoded = model.decode(coded.payloads[0], chunk.fields, chunk.rows, None)
    assert [(c.dtype, c.tobytes()) for c in decoded] == [(c.dtype, c.tobytes()) for c in chunk.columns]
    return len(coded.payloads[0]) + len(coded.shared)


def extra_bits(column, job=FAST):
    """What a column adds to a table of positions, in bits a row."""
    positions = walk(len(column))
    return (
        8 * (size(sheet_of(**positions, extra=column), job) - size(sheet_of(**positions), job)) / len(column)
    )


def awkward_column(rng, rows):
    dtype = DTYPES[rng.integers(len(DTYPES))]
    noise = rng.integers(0, 2 if dtype.kind == "b" else 256, rows * dtype.itemsize, np.uint8).view(dtype)
    scale = 10.0 ** rng.choice([-320, -40, -3, 0, 0, 2, 9, 18, 300])
    with np.errstate(all="ignore"):
        smooth = (rng.normal(size=rows).cumsum() * scale).round(rng.choice([0, 3, 30]))
        kinds = [
            noise,
            smooth,
            smooth.astype("f4"),
            np.arange(rows) // 7 * scale,
            noise[rng.integers(0, 3, rows) % rows],
        ]
        column = kinds[rng.integers(len(kinds))].astype(dtype)
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo("u1" if dtype.kind == "b" else dtype)
        odd = [limits.min, limits.max, 0, *([np.nan, -np.inf, -0.0] if dtype.kind == "f" else [])]
        share = rng.choice([0, 0.002, 0.3, 1])
        return np.where(
            rng.random(rows) < share, np.array(odd, dtype)[rng.integers(0, len(odd), rows)], column
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_any_columns_come_back_bit_for_bit(seed, lidar):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([1, 2, 31, 33, 130, 700, 4200]))
    columns = {name: awkward_column(rng, rows) for name in (*AXES, "ring", "time", "other")}
    if seed % 3 == 0:
        spoilt, scan = rng.random(rows) < rng.choice([0, 0.01]), lidar(millimetres=seed % 2)
        with np.errstate(all="ignore"):
            columns |= {a: np.where(spoilt, columns[a].astype("f4"), scan[a][:rows]) for a in AXES}
    assert (
        size(sheet_of(**columns), Job(effort="fast" if seed % 2 else "default", parameters=ScanModel())) > 0
    )


def test_a_few_distinct_floats_cost_their_indices():
    rng = np.random.default_rng(0)
    assert extra_bits(rng.random(4)[rng.integers(0, 4, 20_000)]) < 2.1


def test_floats_on_a_grid_cost_their_steps_despite_negative_zeros():
    column = (np.random.default_rng(0).integers(-8, 8, 20_000).cumsum() / 1000).astype("f4")
    column[::500] = -0.0
    assert extra_bits(column) < 4.4


def test_doubles_that_were_floats_cost_no_more_than_those():
    column = np.random.default_rng(0).normal(size=5000).astype("f4")
    assert extra_bits(column.astype("f8")) == pytest.approx(extra_bits(column), abs=0.1)
    assert extra_bits(column) < 27.5


def test_repeats_far_apart_go_to_lzma():
    column = np.tile(np.random.default_rng(0).integers(0, 256, 5000, "u1"), 4)
    assert extra_bits(column, Job(parameters=ScanModel())) < 1.05 * 8 * len(lzma.compress(column)) / len(
        column
    )


def test_a_column_that_follows_another_is_cheap():
    rng = np.random.default_rng(0)
    first = rng.integers(0, 1000, 8000)
    alone = size(sheet_of(**walk(8000), first=first))
    assert size(sheet_of(**walk(8000), first=first, second=first + rng.integers(0, 2, 8000))) < alone + 2200


def test_fields_beside_voxels_are_predicted_from_their_neighbours(ball):
    cloud = ball(30).select(())
    wave = np.rint(3000 * np.sin(cloud["x"] / 9) * np.cos(cloud["y"] / 7) + 40 * cloud["z"]).astype("i2")
    data = o3d_nir.encode(cloud.with_fields({"wave": wave}), effort="fast")
    assert o3d_nir.info(data).sections["fields"] < 0.8 * len(lzma.compress(wave))


def test_a_network_pays_and_serves_another_scan(lidar):
    encoder = ScanEncoder(fitting=Recipe(250, 512, 3e-2, 32))
    first, second = (sheet_of(**lidar(rings, 2000).select(()).fields) for rings in (24, 20))
    fitted = encoder.encode([first], Job()).parameters
    assert size(first, Job(parameters=fitted)) < 0.98 * size(first, Job(parameters=ScanModel()))
    assert size(second, Job(parameters=fitted)) - len(fitted.to_bytes()) < 0.98 * size(
        second, Job(parameters=ScanModel())
    )
    assert encoder.encode([second], Job(parameters=fitted)).shared == fitted.to_bytes()


def test_fast_effort_fits_nothing(lidar):
    stages = set()
    encode_cloud(lidar(32, 2000), Options(effort="fast"), lambda stage, *_: stages.add(stage))
    assert stages == {"coding fields", "checking"}


def test_scattered_rows_name_the_price_of_their_order_and_any_order_saves_it():
    rng = np.random.default_rng(0)
    flat = rng.random((2, 6000)) * 50
    cloud = Cloud(dict(zip(AXES, np.array([*flat, np.sin(flat[0])]).round(4), strict=True)))
    encoded = encode_cloud(cloud, Options(effort="fast"))
    assert "--any-order" in encoded.notes[0]
    data = o3d_nir.encode(cloud, effort="fast", any_order=True)
    assert len(data) < 0.85 * len(encoded.data)
    assert sorted(o3d_nir.decode(data).positions.tolist()) == sorted(cloud.positions.tolist())


def test_a_survey_is_smaller_than_its_laz_file(shared):
    path = shared / "data/scans/autzen_trim.laz"
    assert len(o3d_nir.encode(path, effort="fast")) < 0.9 * path.stat().st_size


def test_a_column_that_is_a_function_of_another_costs_its_table():
    rng = np.random.default_rng(0)
    first, table = rng.integers(0, 1500, 12_000), rng.integers(0, 1 << 16, 1500)
    alone = size(sheet_of(**walk(12_000), first=first), Job(parameters=ScanModel()))
    assert (
        size(sheet_of(**walk(12_000), first=first, second=table[first]), Job(parameters=ScanModel()))
        < alone + 5000
    )


def test_rows_that_recur_take_no_more_than_xz_does():
    rng = np.random.default_rng(0)
    distinct = rng.normal(size=(800, 6)).astype("f4")
    table = distinct[(rng.integers(0, 700, (400, 1)) + np.arange(12)).ravel()]
    chunk = sheet_of(**dict(zip((*AXES, "nx", "ny", "nz"), table.T.copy(), strict=True)))
    assert size(chunk, Job(parameters=ScanModel())) <= len(lzma.compress(table.tobytes(), preset=9))
