"""Codes each series with adaptive counts, then fits a network to each that is large enough to pay for one."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Coded, Columns, Job
from o3d_nir.codecs.fit_tasks import FitTask, Recipe, Untrained, traces_for
from o3d_nir.codecs.scan import layouts, methods, packing
from o3d_nir.codecs.scan.model import MAX_EXPERTS, RECORDS, ScanModel
from o3d_nir.codecs.scan.plan import Fields, Plan, axes_of
from o3d_nir.codecs.scan.prediction import INPUTS, LIMIT, TARGETS
from o3d_nir.codecs.scan.series import COUNTED, FITTED, PACKED, Expert, Method, Setting
from o3d_nir.codecs.scan.sweep import drafting, priming, sections
from o3d_nir.codecs.scan.sweep.recognised import Recognised
from o3d_nir.codecs.scan.sweep.sweep_model import Predicted, SweepModel
from o3d_nir.codecs.scan.sweep.sweep_plan import Own, SweepPlan
from o3d_nir.codecs.scan.sweeps import is_rounded
from o3d_nir.machine import parallel_map

_LEAST_FITTED_ROWS, _LEAST_FITTED_BYTES = 25_000, 12_000
_SAMPLES = 300_000
_TRIAL_ROWS = 1 << 13
_THOROUGH_ROWS = 1 << 12
_RECORD_TRIAL_BYTES = 1 << 17


class _Kind(NamedTuple):
    """What two chunks' series have in common if they are the same column, seen in the same way."""

    fields: Fields
    shape: Hashable
    has_voxels: bool
    column: int


@dataclass(eq=False)
class _Series:
    """One series of one chunk, and the smallest coding of it so far. Those of one `kind` share a method."""

    kind: _Kind
    slot: int
    name: str
    values: Array
    setting: Setting
    coded: bytes = b""
    method: Method | None = None

    @property
    def predictable(self) -> bool:
        return bool(self.values.any()) and self.values.min() >= -LIMIT and self.values.max() <= LIMIT

    def offer(self, coded: bytes) -> None:
        if not self.coded or len(coded) < len(self.coded):
            self.coded = coded

    def by_expert(self, number: int, expert: Expert) -> bytes:
        return wire.uint(FITTED + number) + self.setting.write(self.values, expert.method, expert.mlp)


@dataclass(frozen=True)
class _Draft:
    plan: Plan | SweepPlan
    series: list[_Series]
    recognised: Recognised | None = None

    def to_bytes(self) -> bytes:
        return self.plan.to_bytes() + b"".join(wire.blob(one.coded) for one in self.series)


@dataclass(frozen=True)
class ScanEncoder:
    """`hidden` is the widths of each network's hidden layers."""

    hidden: tuple[int, ...] = (32, 32)
    fitting: Recipe = Recipe(1500, 512, 3e-2, 32)  # noqa: RUF009

    def encode(self, chunks: Sequence[Columns], job: Job) -> Coded:
        """With `job.parameters`, each series takes one of their networks that suits it."""
        job.progress("coding fields", 0, 1)
        has_experts = bool(job.parameters and job.parameters.experts)
        quick = not (job.budget.thorough or has_experts)
        drafts = parallel_map(lambda chunk: _best_draft(chunk, quick), chunks)
        series = [one for draft in drafts for one in draft.series if one.values.any()]
        model = sections.first_model(job.parameters, [draft.recognised for draft in drafts])
        parallel_map(lambda one: _try_experts(one, model.experts), series if has_experts else ())

        kinds = defaultdict(list)
        for one in series:
            if not one.coded and len(one.values) >= layouts.LEAST_ROWS // 4 and one.predictable:
                kinds[one.kind].append(one)
        groups = list(kinds.values())
        parallel_map(lambda group: _choose_method(group, quick), groups)
        parallel_map(lambda one: _count_or_pack(one, quick), series)
        if isinstance(model, SweepModel):
            model = _prime(model, series, job)
            if job.rounds:
                model = replace(model, own=self._fit(groups, job, len(model.experts)))
        elif job.rounds:
            model = ScanModel(self._fit(groups, job, 0))
        payloads = parallel_map(lambda chunk, draft: _payload(chunk, draft, quick), chunks, drafts)
        if job.parameters is None and all(payload.startswith(RECORDS) for payload in payloads):
            model = ScanModel()
        job.progress("coding fields", 1, 1)
        return Coded.of(sections.name_of(model), model, payloads, [])

    def _fit(self, groups: list[list[_Series]], job: Job, first: int) -> list[Expert]:
        """The experts that pay, which series number from `first`."""

        def size(group: list[_Series]) -> int:
            """The bytes that prediction might shrink: not those of a series that LZMA took."""
            counted = [one for one in group if one.coded[0] == COUNTED]
            enough = sum(len(one.values) for one in counted) >= _LEAST_FITTED_ROWS
            return sum(len(one.coded) for one in counted) if enough else 0

        groups = sorted(
            (group for group in groups if size(group) >= _LEAST_FITTED_BYTES), key=size, reverse=True
        )
        if not groups:
            return []
        from o3d_nir.codecs.correction import learn

        # A few at a time, since each one's samples take 60 MB.
        experts: list[Expert] = []
        for start in range(0, min(len(groups), MAX_EXPERTS), 8):
            batch = groups[start : start + 8]
            fits = parallel_map(lambda group: self._task(group, job), batch)
            fitted = [
                Expert(group[0].slot, wire.present(group[0].method, "a series has no method"), weights)
                for group, weights in zip(batch, learn(fits, job), strict=True)
            ]
            tasks = [(one, expert) for group, expert in zip(batch, fitted, strict=True) for one in group]
            results = iter(parallel_map(lambda task: task[0].by_expert(0, task[1]), tasks))
            for group, expert in zip(batch, fitted, strict=True):
                coded = [wire.uint(FITTED + first + len(experts)) + next(results)[1:] for _ in group]
                saved = sum(
                    max(len(one.coded) - len(data), 0) for one, data in zip(group, coded, strict=True)
                )
                # A network also slows decoding, so it has to do better than break even.
                if saved > len(expert.to_bytes()) + size(group) / 400:
                    experts.append(expert)
                    for one, data in zip(group, coded, strict=True):
                        one.offer(data)
        return experts

    def _task(self, group: list[_Series], job: Job) -> FitTask[Untrained]:
        wanted = _SAMPLES * job.budget.samples
        traces = traces_for(range(INPUTS), TARGETS, [len(one.values) for one in group], wanted)
        for one, trace in zip(group, traces, strict=True):
            bare = replace(wire.present(one.method, "a series has no method"), contexts=0, depth=0)
            one.setting.write(one.values, bare, trace=trace)
        return FitTask.of(Untrained(group[0].name, self.hidden), traces, self.fitting, job)


def _best_draft(chunk: Columns, quick: bool) -> _Draft:
    """As a sweep if it is one, and is smaller so. Version 1's sensor keeps rings on a grid."""
    planned = cache(lambda: layouts.plan(chunk, not quick))

    def plain() -> _Draft:
        return _draft(chunk, *planned())

    if layouts.has_rings(chunk) and (plan := planned()[0]).sensor:
        forms = (plan.forms[axis] for axis in axes_of(chunk.fields))
        if is_rounded(forms, plan.motion):
            return plain()
    if not (calibration := drafting.calibration_of(chunk)):
        return plain()
    draft = _draft(chunk, *drafting.plan(chunk, calibration, not quick))
    sweep = replace(draft, recognised=drafting.recognised(calibration))
    return sweep if drafting.is_clean(calibration) else min(sweep, plain(), key=_quick_size)


def _quick_size(draft: _Draft) -> int:
    trials = [replace(one) for one in draft.series if one.values.any()]
    for one in trials:
        if one.predictable and len(one.values) >= layouts.LEAST_ROWS // 4:
            _choose_method([one], True)
        _count_or_pack(one, True)
    return len(replace(draft, series=trials).to_bytes())


def _draft(chunk: Columns, plan: Plan | SweepPlan, integers: dict[int, Array]) -> _Draft:
    series: list[_Series] = []
    has_sensor = isinstance(plan, Plan) and plan.sensor is not None
    shape = (plan.layout.early, has_sensor) if isinstance(plan, Plan) else SweepPlan

    def take(column: int, setting: Setting) -> Array:
        name = (
            Own(column).name.lower().replace("_", " ") if column < 0 else chunk.fields[column][0] or "order"
        )
        name = {"x": "azimuth", "y": "range"}.get(name, name) if has_sensor else name
        kind = _Kind(tuple(chunk.fields), shape, chunk.voxels is not None, column)
        series.append(_Series(kind, len(series), name, integers[column], setting))
        return integers[column]

    for _ in plan.walk(chunk.fields, chunk.rows, chunk.voxels, take):
        pass
    return _Draft(plan, series)


def _try_experts(series: _Series, experts: Sequence[Expert]) -> None:
    """Code the series with a network that was fitted to one like it, if a trial shows that it helps."""
    if not series.predictable:
        return
    trial = series.values[:_TRIAL_ROWS].copy()
    for number, expert in enumerate(experts):
        if expert.slot == series.slot and series.setting.allows(expert.method.search):
            own = methods.choose(series.values, series.setting, thorough=False, searches=False)
            if len(series.setting.write(trial, expert.method, expert.mlp)) < len(
                series.setting.write(trial, own)
            ):
                series.offer(series.by_expert(number, expert))


def _prime(model: SweepModel, series: Sequence[_Series], job: Job) -> SweepModel:
    """Code the sweeps' ranges and intensities under the prior, with any corrections that pay."""
    own = [one for one in series if one.kind.shape is SweepPlan and one.predictable]
    groups = {
        Predicted.RANGE: [one for one in own if one.kind.column == Own.RANGE],
        Predicted.INTENSITY: [one for one in own if priming.is_intensity(one.name)],
    }
    corrections = dict(model.corrections)
    for predicted, group in groups.items():
        uses = [priming.Use(one.values, one.setting) for one in group]
        correction, coded = priming.prime(predicted, model.experts[predicted], uses, job)
        saved = sum(max(len(one.coded) - len(data), 0) for one, data in zip(group, coded, strict=True))
        if not correction or saved > len(correction.to_bytes()):
            corrections |= {predicted: correction} if correction else {}
            for one, data in zip(group, coded, strict=True):
                one.offer(data)
    return replace(model, corrections=corrections)


def _choose_method(group: list[_Series], quick: bool) -> None:
    largest = max(group, key=lambda one: len(one.values))
    thorough = not quick and len(largest.values) >= _THOROUGH_ROWS
    # Positions from another model come sorted, an order that says little of neighbours.
    searches = not quick or largest.kind.has_voxels
    method = methods.choose(largest.values, largest.setting, thorough, searches)
    for one in group:
        one.method = method


def _count_or_pack(series: _Series, quick: bool) -> None:
    if method := series.method:
        series.offer(wire.uint(COUNTED) + method.to_bytes() + series.setting.write(series.values, method))
    if not (quick and series.coded) or packing.rough_size(series.values) < 1.1 * len(series.coded):
        series.offer(wire.uint(PACKED) + packing.pack(series.values))


def _payload(chunk: Columns, draft: _Draft, quick: bool) -> bytes:
    """The draft's bytes, unless a plainer coding is smaller."""
    payloads = [draft.to_bytes()]
    # In a small chunk the descriptions of forms and methods can outweigh what they save.
    if chunk.rows < _THOROUGH_ROWS:
        plain = _draft(chunk, *layouts.plain_plan(chunk))
        for series in plain.series:
            if series.values.any():
                _count_or_pack(series, False)
        payloads.append(plain.to_bytes())
    # Symmetric models and copied parts repeat whole rows. Rows that another model has sorted do not.
    if not (
        isinstance(draft.plan, SweepPlan)
        or draft.plan.sensor
        or chunk.voxels is not None
        or chunk.fields[-1][0] == ""
    ):
        rows = _RECORD_TRIAL_BYTES // sum(column.itemsize for column in chunk.columns) + 1
        trial = packing.pack_records([column[:rows] for column in chunk.columns], preset=0)
        if len(trial) * max(chunk.rows / rows, 1) < (1.2 if quick else 2) * len(payloads[0]):
            payloads.append(RECORDS + packing.pack_records(chunk.columns, preset=1 if quick else 6))
    return min(payloads, key=len)
