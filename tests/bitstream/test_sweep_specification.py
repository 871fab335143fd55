"""The decoder in second/sweep.py follows docs/format-sweep.md, and imports none of our code."""

import pytest

import o3d_nir
from o3d_nir import Cloud

from .second.container import File
from .small_sweeps import small_sweep


def decoded_twice(name):
    data = small_sweep(name)
    file = File(data)
    assert Cloud(file.table) == o3d_nir.decode(data)
    return file.models[2], file.models[2].payloads[0]


def test_blanks_strays_echoes_and_each_coding_of_a_field():
    _, sweep = decoded_twice("fields")
    assert (
        set(sweep.kinds) == {0, 1, 2} and len(set(zip(sweep.lasers, sweep.swept, strict=True))) < sweep.rows
    )
    assert {kind for kind, *_ in sweep.codings.values()} == set(range(6))


def test_a_pose_with_motion_and_shakes():
    _, sweep = decoded_twice("shaken")
    assert sweep.degree and len(sweep.shakes) and sweep.nudges.any()


def test_a_corrected_prior_and_the_addition_theorem():
    model, sweep = decoded_twice("corrected")
    assert model.corrected and sweep.arithmetic & 128


def test_positions_on_a_grid():
    assert decoded_twice("rounded")[1].scale


def test_widened_floats_from_degrees():
    _, sweep = decoded_twice("widened")
    assert sweep.narrow == "f4" and sweep.radians == pytest.approx(0.01745329) and sweep.arithmetic & 64
