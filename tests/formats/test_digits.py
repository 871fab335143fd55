import numpy as np
import pytest

from o3d_nir.cloud import bits
from o3d_nir.formats import digits, rows

RNG = np.random.default_rng(0)
DECIMALS = RNG.integers(-(10 ** RNG.integers(1, 16, 5000)), 10**4) / 10.0 ** RNG.integers(0, 20, 5000)
SPECIAL = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 5e-324, 1e15, 1e-4, 2.0**53]
FLOATS = np.concatenate([DECIMALS, RNG.normal(size=500) * 10.0 ** RNG.integers(-30, 30, 500), SPECIAL])


def spelt(column, places):
    return rows.spell_rows([column], [places]).decode().split()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("places", [0, 1, 3, 22])
def test_every_float_reads_back_bit_for_bit(dtype, places):
    column = FLOATS.astype(dtype)
    back = np.array(list(map(float, spelt(column, places)))).astype(dtype)
    np.testing.assert_array_equal(bits(back), bits(column))


def test_floats_are_spelt_as_python_spells_them():
    column = FLOATS[~np.isnan(FLOATS)]
    assert spelt(column, 1) == list(map(repr, column.tolist()))
    fixed = [f"{value:.9f}" for value in RNG.normal(size=2000) * 10.0 ** RNG.integers(-9, 9, 2000)]
    assert spelt(np.array(fixed, float), 9) == fixed


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "i8", "u8"])
def test_integers_are_spelt_in_full(dtype):
    values = [np.iinfo(dtype).min, 0, 10, np.iinfo(dtype).max]
    assert spelt(np.array(values, dtype), 3) == list(map(str, values))


def test_any_text_is_read_as_python_reads_it_or_left_alone():
    rng, read = np.random.default_rng(0), 0
    parts = [*"0123456789" * 2, *"..-+ \t\ne,", "9007199254740993", "0" * 21]
    for _ in range(5000):
        text, separator = "".join(rng.choice(parts, rng.integers(12))), rng.choice([" ", "\t", ","])
        width = rng.integers(1, 3)
        if (values := digits.read(text.encode(), width, separator).values) is not None:
            lines = [line.strip().removesuffix(separator) for line in text.split("\n") if line.strip()]
            cells = [line.split(None if separator == " " else separator) for line in lines]
            expected = np.array([list(map(float, row)) for row in cells]).reshape(-1, width)
            assert values.T.tobytes() == expected.tobytes(), repr(text)
            read += 1
    assert read > 500
