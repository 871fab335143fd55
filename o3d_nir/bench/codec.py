"""What the benchmark asks of a codec."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from o3d_nir import formats
from o3d_nir.bench.process import Cost
from o3d_nir.bench.tasks import Task
from o3d_nir.cloud import AXES, CHANNELS, Cloud


@dataclass(frozen=True)
class Subject:
    """A cloud under test, its file, and a folder that the codecs may write in."""

    path: Path
    cloud: Cloud
    scratch: Path

    @cached_property
    def voxelised(self) -> bool:
        """Whether the other codecs can take the positions as they are, in float32."""
        positions = self.cloud.positions
        return bool(np.all((positions == np.rint(positions)) & (positions >= 0) & (positions < 2**21)))

    def plain_ply(self, color: bool) -> Path:
        """A file with float32 positions and, if asked for, 8-bit colour."""
        path = self.scratch / ("color.ply" if color else "geometry.ply")
        if not path.exists():
            columns = dict(zip(AXES, self.cloud.positions.astype(np.float32).T, strict=True))
            if color:
                columns.update(zip(CHANNELS, self.cloud.colors.T, strict=True))
            formats.write(path, Cloud(columns))
        return path


@dataclass(frozen=True)
class Outcome:
    """The size of a real file, what the real decoder made of it, and what both commands cost."""

    size: int
    geometry_size: int | None
    decoded: Cloud
    encode: Cost
    decode: Cost
    encode_warm_s: float | None = None
    decode_warm_s: float | None = None


@dataclass(frozen=True)
class Trial:
    """One rate point that is yet to be measured."""

    codec: str
    setting: str
    run: Callable[[], Outcome]


class Codec(Protocol):
    def trials(self, subject: Subject, task: Task) -> Iterator[Trial]:
        """The codec's rate points for this task: none if it cannot do the task on this cloud."""
