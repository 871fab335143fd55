"""Trains the codecs' networks on a user's clouds, so that later clouds of that kind need no fit."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from o3d_nir import extras
from o3d_nir.bitstream.boxes import Box
from o3d_nir.cloud import Cloud
from o3d_nir.codecs.base import EFFORTS, Coded, Job, Part
from o3d_nir.codecs.trained import Trained
from o3d_nir.encoder.codecs import Codecs
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.plan import exact_plans, lossy_plans
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.trials import code
from o3d_nir.errors import InputError, StreamError, UsageError
from o3d_nir.progress import Progress

_EPOCH_ROWS, _EPOCH_CLOUDS = 3_000_000, 32
CLOUD_ROWS = 1_000_000
"""The most rows of one cloud that are needed."""


@dataclass
class _Recording:
    """Stands in for a codec, and keeps what it is given. One that is fitted to each cloud `is_own`."""

    codec: Any
    is_own: bool = False
    calls: list[tuple[Sequence[Any], Job]] = field(default_factory=list)
    last: Coded | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.codec, name)

    def encode(self, *arguments: Any) -> Coded:
        *data, job = arguments
        if self.is_own:
            self.last = self.codec.encode(*data, job)
            return self.last
        self.calls.append((data, job))
        return self.codec.encode(*data, replace(job, effort="fast"))

    def fit(self) -> Iterator[Coded]:
        """One fit to all the clouds that were coded at each quality."""
        for quality in dict.fromkeys(job.quality for _, job in self.calls):
            calls = [(data, job) for data, job in self.calls if job.quality == quality]
            columns = zip(*(data for data, _ in calls), strict=True)
            joined = [
                [_apart(item, number) for number, items in enumerate(column) for item in items]
                for column in columns
            ]
            yield self.codec.encode(*joined, replace(calls[-1][1], streams=len(calls)))


def train(
    count: int, load: Callable[[int], Cloud], options: Options, path: Path, epochs: int, progress: Progress
) -> Iterator[Trained]:
    """Each epoch's weights, from those of `options.model` until they have had `epochs`. They are saved at
    `path`.

    An epoch is one fit to a sample of the `count` clouds. A resumed run ends as a whole one does.
    """
    extras.require("torch", "training")
    if options.bpp:
        raise UsageError("training needs one setting for all clouds; give --quality in place of --bpp")
    options = options if EFFORTS[options.effort].rounds else replace(options, effort="default")
    trained = options.model or Trained()
    for epoch in range(trained.epochs, epochs):
        order = np.random.default_rng([options.seed, epoch]).permutation(count)[:_EPOCH_CLOUDS]
        job = Job(None, options.effort, options.device, (options.seed + epoch) % 2**63, progress)
        trained = replace(
            _epoch([partial(load, number) for number in order.tolist()], options, trained, job),
            epochs=epoch + 1,
        )
        trained.save(path)
        yield trained


def _epoch(clouds: Sequence[Callable[[], Cloud]], options: Options, trained: Trained, job: Job) -> Trained:
    recordings: dict[object, _Recording] = {}

    def recording(lossy: bool) -> Codecs:
        codecs = Codecs.of(replace(options, model=None), lossy)
        geometry, color, fields = (
            recordings.setdefault(type(codec), _Recording(codec, type(codec) is not type(default)))
            for codec, default in (
                (codecs.geometry, Codecs.geometry),
                (codecs.color, Codecs.color),
                (codecs.fields, Codecs.fields),
            )
        )
        return Codecs(geometry, color, fields)

    rows, failures = 0, []
    for load in clouds:
        if rows >= _EPOCH_ROWS:
            break
        try:
            prepared = Prepared.of(load().take(slice(CLOUD_ROWS)), options)
        except (InputError, StreamError) as error:
            failures.append(error)
            continue
        plans = lossy_plans(prepared, options, recording(True)) or exact_plans(prepared, recording(False))
        code(plans[0], replace(job, trained=replace(trained, binding=frozenset(trained.weights))))
        trained = _updated(trained, [one.last for one in recordings.values() if one.last])
        rows += len(prepared.cloud)
    if len(failures) == len(clouds):
        raise failures[0]
    for failure in failures:
        logging.getLogger(__name__).warning("Left out of training: %s", failure)
    fitted = [coded for one in recordings.values() for coded in one.fit()]
    return replace(_updated(trained, fitted), binding=frozenset())


def _updated(trained: Trained, fitted: Sequence[Coded]) -> Trained:
    """A plugin's parameters are its own, and are not kept."""
    for coded in fitted:
        if hasattr(coded.parameters, "named_weights"):
            trained = replace(trained, weights={**trained.weights, **coded.parameters.named_weights})  # type: ignore[union-attr]
        elif coded.parameters and coded.shared:
            trained = replace(trained, fields=(coded.model, coded.shared))
    return trained


def _apart(item: Any, number: int) -> Any:
    """Parts of different clouds must not be taken for neighbours."""
    if not isinstance(item, Part):
        return item
    shift = np.array([number << 22, 0, 0])
    return Part(
        Box(tuple((item.box.low + shift).tolist()), tuple((item.box.high + shift).tolist())),
        item.voxels + shift,
    )
