"""Chooses a series' fixed predictor, neighbours, guides and contexts, from a sample of its rows."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import prediction
from o3d_nir.codecs.scan.neighbours import by_match
from o3d_nir.codecs.scan.prediction import (
    CARRIED,
    CONTEXTS,
    EXACT,
    GUIDE,
    GUIDED,
    GUIDES,
    HISTOGRAM,
    NEAR,
    NEIGHBOURS,
    PREDICTORS,
    RECENT,
    RUN,
    VALUE,
    VIEWS,
)
from o3d_nir.codecs.scan.series import MATCH, MAX_SHIFT, MAX_UNIT, ORDER, Guide, Method, Setting
from o3d_nir.entropy.mixing import MAX_LENGTH
from o3d_nir.kernels.jit import inline, kernel
from o3d_nir.kernels.lanes import bit_length

_SAMPLE, _TRIAL_ROWS = 2048, 1 << 14
_LEADS = 3
"""How many of the latest series are tried as the one that a predictor follows."""

_CLASSES = 64
_ALL_CONTEXTS = (1 << CONTEXTS) - 1


class _Option(NamedTuple):
    bits: float
    search: int
    predictor: int
    lead: int
    residuals: Array


def choose(values: Array, setting: Setting, thorough: bool, searches: bool) -> Method:
    """A `thorough` choice codes a part of the series in several ways. Without `searches`, order is all."""
    rows = np.unique(np.linspace(1, len(values) - 1, _SAMPLE).astype(np.int64))
    known = [k for k, guide in enumerate(setting.earlier, 1) if guide[rows].min() != guide[rows].max()]
    options = sorted(_options(values, setting, rows, known[:_LEADS], searches), key=lambda one: one.bits)
    if not thorough:
        return _method(options[0], setting, rows, known, False)

    trial = values[:_TRIAL_ROWS].copy()

    @cache
    def size(method: Method) -> int:
        return len(setting.write(trial, method))

    best_of_each = {option.predictor: option for option in reversed(options)}
    finalists = sorted(best_of_each.values(), key=lambda one: one.bits)[:3]
    finalists += _matches(values, setting, rows, known)
    best = min((_method(option, setting, rows, known, True) for option in finalists), key=size)
    # Each context and each counted bit slows decoding, so those that gain little are dropped.
    deep, shallow = replace(best, depth=MAX_LENGTH), replace(best, depth=2)
    best = shallow if size(shallow) < 1.01 * size(deep) else deep
    for context in reversed(range(CONTEXTS)):
        fewer = replace(best, contexts=best.contexts & ~(1 << context))
        best = fewer if fewer.contexts and size(fewer) < 1.0015 * size(best) else best
    return best


def _options(values: Array, setting: Setting, rows: Array, leads: list[int], searches: bool) -> list[_Option]:
    options = []
    for search, find in enumerate(setting.searches if searches else setting.searches[:1]):
        for lead in leads or [0]:
            residuals = np.empty((len(PREDICTORS), len(rows)), np.int64)
            prediction.sample_residuals(values, find(), setting.guide(lead), rows, residuals)
            first = lead == (leads or [0])[0]
            for predictor in PREDICTORS[0 if first else CARRIED : None if lead else CARRIED]:
                # Neighbours also serve as contexts, whatever the predictor.
                bits = _bits(residuals[predictor], residuals[NEAR] - residuals[predictor])
                bits += 0.02 * (search != ORDER)
                options.append(_Option(bits, search, predictor, lead, residuals[predictor]))
    return options


def _matches(values: Array, setting: Setting, rows: Array, known: list[int]) -> list[_Option]:
    """The option of repeating what went with a guide's value before, if that is often right."""
    head = values[:_TRIAL_ROWS]

    def hits(lead: int) -> int:
        return int(np.count_nonzero(head == head[by_match(setting.guide(lead)[: len(head)])[:, 0]]))

    lead = max(known, key=hits, default=0)
    if hits(lead) < np.count_nonzero(head[1:] == head[:-1]) + len(head) / 8:
        return []
    return [_Option(0, MATCH, NEAR, lead, values[rows] - values[setting.near(MATCH, lead)[rows, 0]])]


def _method(option: _Option, setting: Setting, rows: Array, known: list[int], thorough: bool) -> Method:
    near, residuals = setting.near(option.search, option.lead), option.residuals
    typical = _typical(residuals)
    ranked = []
    for distance in known:
        views = np.empty((len(VIEWS), len(rows)), np.int64)
        prediction.sample_views(setting.guide(distance), near, rows, views)
        bits, view = min((_bits(residuals, shown), view) for view, shown in enumerate(views))
        shift = typical - _typical(views[view if view != VALUE else prediction.STEP])
        leads = (option.predictor >= CARRIED or option.search == MATCH) and distance == option.lead
        ranked.append(
            (-math.inf if leads else bits, Guide(distance, view, min(max(shift, -MAX_SHIFT), MAX_SHIFT)))
        )
    guides = tuple(guide for _, guide in sorted(ranked)[:GUIDES])
    recurring = _exact_bits(residuals) < _bits(residuals, residuals * 0) - 0.5
    if np.count_nonzero(residuals) < len(rows) / 2:
        contexts, depth = RUN | EXACT, 2
    elif recurring:
        contexts, depth = RUN | GUIDED | RECENT, MAX_LENGTH
    else:
        contexts, depth = NEIGHBOURS | RECENT | HISTOGRAM * (int(np.abs(residuals).max()) < 128), 1
        contexts |= GUIDE if ranked and min(ranked)[0] < _bits(residuals, residuals * 0) - 0.4 else 0
    unit = min(max(typical - 2, 0), MAX_UNIT)
    return Method(
        option.predictor, option.search, _ALL_CONTEXTS if thorough else contexts, depth, unit, guides
    )


def _typical(differences: Array) -> int:
    """About log2 of their usual size."""
    return round(float(np.log2(1.0 + np.abs(differences)).mean()))


def _exact_bits(residuals: Array) -> float:
    """The bits that each takes when counts learn the very values, which each first have to be spelt out."""
    values, counts = np.unique(residuals, return_counts=True)
    spelt = np.log2(2.0 + 4.0 * np.abs(values)).sum()
    return float((spelt - (counts * np.log2(counts / len(residuals))).sum()) / len(residuals))


def _bits(residuals: Array, context: Array) -> float:
    return _conditional_bits(residuals, context, np.zeros((2 * _CLASSES, 2 * _CLASSES + 1), np.int16))


@inline
def _class(value: int) -> int:
    return _CLASSES - bit_length(-value) if value < 0 else _CLASSES + bit_length(value)


@kernel
def _conditional_bits(residuals: Array, context: Array, counts: Array) -> float:
    """About the bits that a residual takes, when adaptive counts learn its octave under that of `context`."""
    bits, odds = 0.0, 1.0
    for i in range(len(residuals)):
        row, column = _class(context[i]), _class(residuals[i])
        odds *= (counts[row, -1] + 1.0) / (counts[row, column] + 0.06)
        counts[row, column] += 1
        counts[row, -1] += 1
        bits += max(abs(column - _CLASSES) - 1, 0)
        if odds > 1e200:
            bits, odds = bits + math.log2(odds), 1.0
    return (bits + math.log2(odds)) / len(residuals)
