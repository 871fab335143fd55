"""What a quality means for Gaussian splats: a bound on each group of fields, and on the positions."""

import math

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud
from o3d_nir.encoder.rounding import findable_step, rounded
from o3d_nir.formats import splats
from o3d_nir.metrics import main_body

_QUALITIES = (1, 5, 7, 9)
"""Each group has a step at these, and its logarithm is interpolated between them.

At 5, each is just below that of SPZ with its usual 5 and 4 bits of harmonics. At 7, harmonics have SPZ's 8.
"""

_SCALE = (0.25, 0.062, 0.054, 0.015)
_ROTATION = (0.03, 0.00138, 0.00125, 0.0004)
_OPACITY = (0.5, 0.015, 0.014, 0.004)
_BASE_COLOR = (0.2, 0.026, 0.0225, 0.006)
_FIRST_BAND = (0.2, 0.062, 0.0075, 0.002)
_HIGHER_BANDS = (0.4, 0.124, 0.0075, 0.002)
_POSITION = (0.00024, 0.00019, 0.00005)
"""From quality 5, in the file's units, unless the scene's detail is finer than `_USUAL_DETAIL`."""

_USUAL_DETAIL = 0.0005


def shape_errors(sample: Cloud, quality: float) -> dict[str, float]:
    """Those of the rotation are for quaternions whose largest component is 1."""
    with np.errstate(all="ignore"):
        squares = np.square(splats.with_scaled_rotations(sample).stack(splats.ROTATION), dtype=float).sum(1)
        # Scaling back to length 1 shrinks an error, and takes away its part along the quaternion.
        effects = (2 + 1 / squares) / (3 * squares)
    scale, rotation = (
        _step(_SCALE, quality) / 2,
        _sparing_one(_step(_ROTATION, quality, _stretch(effects)) / 2),
    )
    return dict.fromkeys(splats.SCALES, scale) | dict.fromkeys(splats.ROTATION, rotation)


def color_errors(sample: Cloud, quality: float) -> dict[str, float]:
    with np.errstate(all="ignore"):
        # The logistic function's slope, as a share of its steepest.
        slopes = 1 / np.cosh(sample[splats.OPACITY].astype(np.float64) / 2) ** 2
    steps = dict.fromkeys(splats.BASE_COLOR, _BASE_COLOR)
    steps |= {
        name: _FIRST_BAND if band == 1 else _HIGHER_BANDS for name, band in splats.bands(sample).items()
    }
    errors = {name: _step(own, quality) / 2 for name, own in steps.items()}
    return errors | {splats.OPACITY: _step(_OPACITY, quality, _stretch(slopes**2)) / 2}


def position_error(sample: Cloud, quality: float) -> float | None:
    """The --max-error whose grid has the quality's step. None if the floats are no finer than that."""
    body = main_body(sample)
    if len(body) < 2:
        return None
    detail = _detail(sample, body)
    finer = min(detail / _USUAL_DETAIL, 1)
    wanted = _step((2 * detail, *(finer * step for step in _POSITION)), quality)
    # --max-error makes a grid of three decimal digits.
    step = findable_step(wanted, np.abs(body.stack(AXES)).max(axis=1), [10**k for k in range(9)])
    return float(step) * math.sqrt(3) / 2 * 1.0005 if step else None


def _detail(sample: Cloud, body: Cloud) -> float:
    """The length of the smaller Gaussians, but at most 1/256 of the scene's."""
    low, high = np.quantile(body.positions, (0.01, 0.99), axis=0)
    lengths = np.exp(np.nan_to_num(sample.stack(splats.SCALES).astype(np.float64)).max(axis=1).clip(-30, 30))
    return float(np.clip(min(np.quantile(lengths, 0.1), (high - low).max() / 256), 1e-12, 1e12))


def _sparing_one(bound: float) -> float:
    """A bound a little below this one, whose rounding hardly moves a quaternion's largest component."""
    bounds = [float(f"{bound * (1 - k / 400):.3g}") for k in range(24)]
    probe = np.array([1, 0.3], np.float32)
    return next((one for one in bounds if abs(rounded(probe, one)[0] - 1) < one / 4), bound)


def _stretch(effects: Array) -> float:
    """How much longer a step may be for the same RMS error, if squared errors count only by these shares."""
    effects = effects[effects <= 1]
    return 1 / math.sqrt(max(effects.mean(), 1 / 16)) if len(effects) else 1


def _step(steps: tuple[float, ...], quality: float, stretch: float = 1) -> float:
    return float(f"{stretch * math.exp(np.interp(quality, _QUALITIES, np.log(steps))):.3g}")
