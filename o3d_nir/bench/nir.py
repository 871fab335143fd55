"""Our own codec under the benchmark, through the commands that users type."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from o3d_nir import api
from o3d_nir.bench.codec import Outcome, Subject, Trial
from o3d_nir.bench.process import Cost, run_command, time_call
from o3d_nir.bench.results import OURS
from o3d_nir.bench.tasks import EXACT_GEOMETRY, LOSSY_COLOR, Task
from o3d_nir.cloud import AXES, CHANNELS
from o3d_nir.config import load_options
from o3d_nir.encoder.codecs import codes_exactly

# The task alone says what may be lost, whatever a config asks for.
_NO_LOSS = {
    **dict.fromkeys(("any_order", "geometry_only"), False),
    "field_error": None,
    **dict.fromkeys(
        ("quality", "geometry_quality", "color_quality", "bpp", "max_error", "voxel_size", "fields")
    ),
}


@dataclass(frozen=True)
class Nir:
    """`overrides` are those of `--set`. With `warm`, each point is also coded in this process."""

    config: str | None
    overrides: Mapping[str, Any]
    qualities: Sequence[float]
    warm: bool
    _warmed: set[str] = field(default_factory=set, init=False)
    _geometry_sizes: dict[Path, int] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for quality in self.qualities:
            load_options(self.config, self.overrides, quality=quality)

    @property
    def name(self) -> str:
        effort = load_options(self.config, self.overrides).effort
        words = (OURS, self.config and Path(self.config).stem, effort != "default" and effort)
        return " ".join(word for word in words if word)

    def trials(self, subject: Subject, task: Task) -> Iterator[Trial]:
        if task.dial:
            for quality in self.qualities:
                run = partial(self._run, subject, task, {task.dial: quality})
                yield Trial(self.name, f"quality={quality:g}", run)
        elif self._codes_exactly(task):
            yield Trial(self.name, "", partial(self._run, subject, task, {}))

    def _codes_exactly(self, task: Task) -> bool:
        """The default models stand in for one that cannot, and their figure must not carry its name."""
        options = load_options(self.config, self.overrides)
        models = (options.geometry, options.attribute) if task.color else (options.geometry,)
        return all(model is None or codes_exactly(model) for model in models)

    def _run(self, subject: Subject, task: Task, dial: Mapping[str, float]) -> Outcome:
        overrides = self._overrides(subject, task, dial)
        stream, restored = subject.scratch / "stream.nir", subject.scratch / "restored.ply"
        options = [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]
        options += [f"--config={self.config}"] if self.config else []
        encode = self._command("encode", subject.path.absolute(), stream, "--points-only", *options)
        decode = self._command("decode", stream, restored)
        warm = self._time_calls(subject, task, overrides) if self.warm else (None, None)
        size = stream.stat().st_size
        if task is EXACT_GEOMETRY:
            self._geometry_sizes[subject.path] = size
        geometry_size = self._geometry_size(subject) if task is LOSSY_COLOR else None if task.color else size
        return Outcome(size, geometry_size, api.read(restored), encode, decode, *warm)

    def _command(self, *arguments: object) -> Cost:
        """Compiling happens once after installing, so a run that announces it is repeated."""
        run = partial(run_command, [sys.executable, "-m", "o3d_nir", *arguments, "--force"], self.name)
        cost = run()
        return run() if "compiling" in cost.notices else cost

    def _overrides(self, subject: Subject, task: Task, dial: Mapping[str, float]) -> dict[str, Any]:
        options = {**_NO_LOSS, **task.options, **dial}
        if task.color and subject.cloud.fields.keys() - {*AXES, *CHANNELS}:
            options["fields"] = list(CHANNELS)
        return {**self.overrides, **{f"pipeline.{key}": value for key, value in options.items()}}

    def _time_calls(self, subject: Subject, task: Task, overrides: Mapping[str, Any]) -> tuple[float, float]:
        encode = partial(api.encode, subject.cloud, config=self.config, overrides=overrides)
        if task.name not in self._warmed:
            api.decode(encode())
            self._warmed.add(task.name)
        data, seconds = time_call(encode)
        return seconds, time_call(partial(api.decode, data))[1]

    def _geometry_size(self, subject: Subject) -> int:
        """The size of the exact geometry's own file, which the colour's rate leaves out."""
        if subject.path not in self._geometry_sizes:
            overrides = self._overrides(subject, EXACT_GEOMETRY, {})
            data = api.encode(subject.cloud, config=self.config, overrides=overrides)
            self._geometry_sizes[subject.path] = len(data)
        return self._geometry_sizes[subject.path]
