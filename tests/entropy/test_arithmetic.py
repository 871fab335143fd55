import numpy as np
import pytest

from o3d_nir.entropy import arithmetic, logistic, mixing
from o3d_nir.kernels import neighbours
from o3d_nir.kernels.jit import kernel


@kernel
def code_bits(coder, chances, bits):
    for i in range(len(bits)):
        bits[i] = arithmetic.code_bit(coder, chances[i], bits[i])


@pytest.mark.parametrize("seed", range(12))
def test_bits_come_back_within_two_bytes_of_their_entropy(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([0, 1, 9, 20_000]))
    chances = (rng.beta(0.2, 0.2, size) * 65536).astype(np.int64).clip(1, 65535)
    # Odd seeds defy the model, which makes long carries.
    bits = (rng.random(size) < (0.5 if seed % 2 else chances / 65536)).astype(np.int64)
    coder = arithmetic.writer(2 * size)
    code_bits(coder, chances, bits.copy())
    data = arithmetic.finish(coder)

    read = np.zeros_like(bits)
    code_bits(reader := arithmetic.reader(data), chances, read)
    assert np.array_equal(read, bits) and not arithmetic.is_spent(reader)
    assert len(data) <= -np.log2(np.where(bits, chances, 65536 - chances) / 65536).sum() / 8 + 2


def test_a_run_of_zero_bytes_at_the_end_is_kept_so_that_a_reader_knows_when_it_is_spent():
    coder = arithmetic.writer(100)
    code_bits(coder, np.full(400, 32768), np.ones(400, np.int64))
    reader = arithmetic.reader(arithmetic.finish(coder))
    code_bits(reader, np.full(400, 32768), read := np.zeros(400, np.int64))
    assert read.all() and not arithmetic.is_spent(reader)
    code_bits(reader, np.full(8, 32768), read[:8])
    assert arithmetic.is_spent(reader)


def test_a_full_buffer_is_an_error():
    coder = arithmetic.writer(4)
    code_bits(coder, np.full(400, 32768), np.arange(400) % 2)
    with pytest.raises(OverflowError):
        arithmetic.finish(coder)


@kernel
def code_integers(coder, parameters, values):
    for i in range(len(values)):
        model = logistic.mixture(parameters[i, 0], parameters[i, 1], parameters[i, 2], parameters[i, 3])
        values[i] = logistic.code_integer(coder, model, values[i])


def round_trip(parameters, values):
    coder = arithmetic.writer(100 * len(values))
    code_integers(coder, parameters, values.copy())
    data, read = arithmetic.finish(coder), np.zeros_like(values)
    code_integers(arithmetic.reader(data), parameters, read)
    assert np.array_equal(read, values)
    return 8 * len(data)


def test_any_integer_survives_any_mixture():
    rng = np.random.default_rng(0)
    parameters = rng.integers(-32768, 32768, (5000, 4)) // [128, 4, 1, 2]
    round_trip(parameters, (rng.choice([-1, 1], 5000) * (2 ** rng.uniform(-1, 17, 5000))).astype(np.int64))


@pytest.mark.parametrize("log_scale", [-1, 2, 6])
def test_logistic_samples_cost_their_entropy(log_scale):
    scale = 2.0**log_scale
    values = np.rint(np.random.default_rng(1).logistic(0.25, scale, 20_000)).astype(np.int64)
    upper, lower = (1 / (1 + np.exp((0.25 - values - edge) / scale)) for edge in (0.5, -0.5))
    parameters = np.tile([128, 512 * log_scale, 512 * log_scale, 0], (len(values), 1))
    assert round_trip(parameters, values) == pytest.approx(-np.log2(upper - lower).sum(), rel=0.002)


@pytest.mark.parametrize(
    "table",
    [
        logistic.EXACT_SIGMOID,
        logistic.EXACT_SLOPES,
        neighbours.EXACT_LOGARITHM,
        mixing.EXACT_LOGITS,
        mixing.EXACT_LOGARITHMS,
    ],
)
def test_no_libm_could_round_a_table_differently(table):
    assert (np.abs(table % 1 - 0.5) > 32 * np.spacing(np.abs(table))).all()
