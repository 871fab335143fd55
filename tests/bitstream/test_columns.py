import numpy as np
import pytest

from o3d_nir.bitstream import columns
from o3d_nir.cloud import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 3000])
def test_noise_ramps_and_few_values_come_back_bit_for_bit(dtype, rows):
    rng = np.random.default_rng(rows)
    noise = rng.integers(0, 2 if dtype.kind == "b" else 256, rows * dtype.itemsize, np.uint8).view(dtype)
    table = [noise, (np.arange(rows) // 30).astype(dtype), noise[rng.integers(0, min(rows, 5), rows)]]
    decoded = columns.ColumnsModel(b"").decode(columns.encode(table), [dtype] * 3, rows)
    assert [(column.dtype, column.tobytes()) for column in decoded] == [(dtype, c.tobytes()) for c in table]


def test_a_ramp_and_a_few_floats_are_small():
    rng = np.random.default_rng(0)
    assert len(columns.encode([np.arange(50_000) * 7])) < 400
    assert len(columns.encode([rng.random(4)[rng.integers(0, 4, 50_000)]])) < 50_000 * 2.6 / 8
