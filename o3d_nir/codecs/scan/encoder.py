"""Codes each series with adaptive counts, then fits a network to each that is large enough to pay for one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Coded, Columns, Job
from o3d_nir.codecs.fit_tasks import FitTask, Recipe, Untrained, traces_for
from o3d_nir.codecs.scan import layouts, methods, packing
from o3d_nir.codecs.scan.model import MAX_EXPERTS, MODEL, RECORDS, ScanModel
from o3d_nir.codecs.scan.plan import Fields, Plan
from o3d_nir.codecs.scan.prediction import INPUTS, LIMIT, TARGETS
from o3d_nir.codecs.scan.series import COUNTED, FITTED, PACKED, Expert, Method, Setting
from o3d_nir.machine import parallel_map

_LEAST_FITTED_ROWS, _LEAST_FITTED_BYTES = 25_000, 12_000
_SAMPLES = 300_000
_TRIAL_ROWS = 1 << 13
_THOROUGH_ROWS = 1 << 12
_RECORD_TRIAL_BYTES = 1 << 17


class _Kind(NamedTuple):
    """What two chunks' series have in common if they are the same column, seen in the same way."""

    fields: Fields
    early: tuple[int, ...]
    has_sensor: bool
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
    plan: Plan
    series: list[_Series]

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
        model: ScanModel = job.parameters or ScanModel()
        quick = not (job.budget.thorough or model.experts)
        drafts = parallel_map(lambda chunk: _draft(chunk, *layouts.plan(chunk, not quick)), chunks)
        series = [one for draft in drafts for one in draft.series if one.values.any()]
        parallel_map(lambda one: _try_experts(one, model.experts), series if model.experts else ())

        kinds = defaultdict(list)
        for one in series:
            if not one.coded and len(one.values) >= layouts.LEAST_ROWS // 4 and one.predictable:
                kinds[one.kind].append(one)
        groups = list(kinds.values())
        parallel_map(lambda group: _choose_method(group, quick), groups)
        parallel_map(lambda one: _count_or_pack(one, quick), series)
        if job.rounds:
            model = self._fit(groups, job)
        payloads = parallel_map(lambda chunk, draft: _payload(chunk, draft, quick), chunks, drafts)
        if job.parameters is None and all(payload.startswith(RECORDS) for payload in payloads):
            model = ScanModel()
        job.progress("coding fields", 1, 1)
        return Coded.of(MODEL, model, payloads, [])

    def _fit(self, groups: list[list[_Series]], job: Job) -> ScanModel:
        def size(group: list[_Series]) -> int:
            """The bytes that prediction might shrink: not those of a series that LZMA took."""
            counted = [one for one in group if one.coded[0] == COUNTED]
            enough = sum(len(one.values) for one in counted) >= _LEAST_FITTED_ROWS
            return sum(len(one.coded) for one in counted) if enough else 0

        groups = sorted(
            (group for group in groups if size(group) >= _LEAST_FITTED_BYTES), key=size, reverse=True
        )
        if not groups:
            return ScanModel()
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
                coded = [wire.uint(FITTED + len(experts)) + next(results)[1:] for _ in group]
                saved = sum(
                    max(len(one.coded) - len(data), 0) for one, data in zip(group, coded, strict=True)
                )
                # A network also slows decoding, so it has to do better than break even.
                if saved > len(expert.to_bytes()) + size(group) / 400:
                    experts.append(expert)
                    for one, data in zip(group, coded, strict=True):
                        one.offer(data)
        return ScanModel(experts)

    def _task(self, group: list[_Series], job: Job) -> FitTask[Untrained]:
        wanted = _SAMPLES * job.budget.samples
        traces = traces_for(range(INPUTS), TARGETS, [len(one.values) for one in group], wanted)
        for one, trace in zip(group, traces, strict=True):
            bare = replace(wire.present(one.method, "a series has no method"), contexts=0, depth=0)
            one.setting.write(one.values, bare, trace=trace)
        return FitTask.of(Untrained(group[0].name, self.hidden), traces, self.fitting, job)


def _draft(chunk: Columns, plan: Plan, integers: dict[int, Array]) -> _Draft:
    series: list[_Series] = []
    shape = (tuple(chunk.fields), plan.layout.early, plan.sensor is not None, chunk.voxels is not None)

    def take(column: int, setting: Setting) -> Array:
        name = chunk.fields[column][0] or "order"
        name = {"x": "azimuth", "y": "range"}.get(name, name) if plan.sensor else name
        series.append(_Series(_Kind(*shape, column), len(series), name, integers[column], setting))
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
    if not (draft.plan.sensor or chunk.voxels is not None or chunk.fields[-1][0] == ""):
        rows = _RECORD_TRIAL_BYTES // sum(column.itemsize for column in chunk.columns) + 1
        trial = packing.pack_records([column[:rows] for column in chunk.columns], preset=0)
        if len(trial) * max(chunk.rows / rows, 1) < (1.2 if quick else 2) * len(payloads[0]):
            payloads.append(RECORDS + packing.pack_records(chunk.columns, preset=1 if quick else 6))
    return min(payloads, key=len)
