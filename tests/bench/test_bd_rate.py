import math

import pytest

from o3d_nir.bench.bd_rate import bd_rate, deltas
from o3d_nir.bench.results import Result


def line(codec, slope, psnrs=(30, 35, 40), task="joint"):
    """A curve whose log rate is a straight line, so that its mean is its value in the middle."""
    return [Result("c", codec, task, math.exp(slope * y), y_psnr=y, cb_psnr=y + 5) for y in psnrs]


def test_a_constant_ratio_is_the_bd_rate():
    anchor = {30: 0.1, 33: 0.5, 38: 0.7, 40: 3.0}
    assert bd_rate({psnr: 0.6 * rate for psnr, rate in anchor.items()}, anchor, (31, 39)) == pytest.approx(
        -40
    )


def test_the_range_is_the_shared_one_unless_fixed():
    results = line("o3d-nir", 0.09, (32, 38, 44, math.inf)) + line("a", 0.1) + line("b", 0.1)
    found = {(d.anchor, d.metric): d for d in deltas(results, {"joint:b": (33, 35)})}
    assert list(found) == [("a", "Y"), ("a", "Cb"), ("b", "Y"), ("b", "Cb")]
    assert (found["a", "Y"].low_db, found["a", "Y"].high_db) == (32, 40)
    assert found["a", "Y"].percent == pytest.approx(100 * math.expm1(-0.01 * 36))
    assert found["b", "Y"].percent == pytest.approx(100 * math.expm1(-0.01 * 34))
    assert (found["b", "Cb"].low_db, found["b", "Cb"].high_db) == (37, 45)


@pytest.mark.parametrize(("psnrs", "remark"), [((32, 44), "only 32.00 to 40.00"), ((41, 44), "no range")])
def test_nothing_is_extrapolated(psnrs, remark):
    delta = next(deltas(line("o3d-nir", 0.1, psnrs) + line("a", 0.1), {"joint": (30, 40)}))
    assert delta.percent is None
    assert remark in delta.remark


def test_exact_tasks_compare_sizes_and_each_pair_once():
    results = [Result("c", codec, "lossless", bpp) for codec, bpp in (("o3d-nir", 3), ("o3d-nir fast", 4))]
    assert [(d.codec, d.anchor, d.percent) for d in deltas(results, {})] == [("o3d-nir", "o3d-nir fast", -25)]
