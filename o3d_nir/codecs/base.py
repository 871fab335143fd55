"""What a codec gives the encoder and the decoder.

Voxels are (n, 3) int64 grid coordinates, without repeats, sorted by x, then y, then z.
A model's encoder is a frozen dataclass whose fields are its config keys. Two class attributes are optional:
`codes_exactly`, if it accepts a quality of None, and for colour `nearest_targets`, if it wants each moved
voxel's nearest original colour rather than targets fitted to the symmetric metric.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from o3d_nir import extras
from o3d_nir.bitstream.boxes import Box, ModelId
from o3d_nir.cloud import Array
from o3d_nir.progress import Progress, silent

if TYPE_CHECKING:
    from o3d_nir.codecs.trained import Trained

Effort = Literal["fast", "default", "max"]


class Budget(NamedTuple):
    """What an effort spends. `samples` and both `steps` are factors on a codec's own numbers."""

    rounds: int  # of tracing and then fitting; a second sees what the first one's correction changed
    samples: int
    steps: int
    coordinate_steps: float
    least_voxels: int  # on fewer, a correction gains under 1%, and loading torch takes most of the time
    thorough: bool  # the scan coder searches widely for its layouts and methods
    refits_tiles: bool  # an exact tile also fits networks of its own
    column_gain: float  # the least share of its estimate from counts that fitted columns come to
    prior_gain: float  # the least share of the priors' bytes that fitted networks come to


EFFORTS: dict[Effort, Budget] = {
    "fast": Budget(0, 1, 1, 0.25, 0, False, False, 0.95, 0.9),
    "default": Budget(1, 1, 1, 1, 4096, True, False, 0.8, 0.6),
    "max": Budget(2, 3, 8, 4, 0, True, True, 0.8, 0.6),
}

Pitch = tuple[Fraction, ...]
"""The sides of a cell along x, y and z, in voxels."""

UNIT_PITCH: Pitch = (Fraction(1),) * 3

LOWEST_QUALITY, HIGHEST_QUALITY = -4.0, 16.0
"""Users name qualities from 1 to 9. The search for a rate tries any real number in this wider range."""


@dataclass(frozen=True)
class Part:
    """One chunk's voxels, sorted and without repeats, and the box that its decoder will be given."""

    box: Box
    voxels: Array


@dataclass(frozen=True, eq=False)
class Columns:
    """One chunk's columns for the scan coder. `voxels` are its positions, where another model codes those."""

    fields: Sequence[tuple[str, np.dtype]]
    columns: Sequence[Array]
    voxels: Array | None = None

    @property
    def rows(self) -> int:
        return len(self.columns[0])


class Parameters(Protocol):
    """What a fit gives and all chunks share: a codec's networks and settings. It is also their decoder."""

    def to_bytes(self) -> bytes: ...

    @classmethod
    def from_bytes(cls, shared: bytes, /) -> Self: ...


@dataclass(frozen=True)
class Job:
    """What is asked of a codec. A `quality` of None asks for exact coding.

    `parameters` are this codec's from an earlier job on a like cloud. It then takes their networks, and fits
    none. `trained` is the user's weights to start from. The parts stand for so many `streams`, each of which
    will have to hold what is fitted.
    """

    quality: float | None = None
    effort: Effort = "default"
    device: str = "cpu"
    seed: int = 0
    progress: Progress = silent
    parameters: Any = None
    trained: Trained | None = None
    streams: int = 1

    @property
    def budget(self) -> Budget:
        return EFFORTS[self.effort]

    @property
    def rounds(self) -> int:
        """How often to trace and then fit."""
        return self.budget.rounds if self.parameters is None and extras.is_installed("torch") else 0

    @property
    def binding(self) -> frozenset[str]:
        return self.trained.binding if self.trained else frozenset()

    def rounds_on(self, parts: Sequence[Part]) -> int:
        return self.rounds if sum(len(part.voxels) for part in parts) >= self.budget.least_voxels else 0


@dataclass(frozen=True)
class Coded:
    """A codec's bytes, shared and for each part, and what its decoder will return for each part."""

    model: ModelId
    shared: bytes
    payloads: list[bytes]
    decoded: list[Array]
    parameters: Parameters | None = None

    @classmethod
    def of(
        cls, model: ModelId, parameters: Parameters, payloads: Sequence[bytes], decoded: Sequence[Array]
    ) -> Self:
        """Parameters that only a later version of their model can hold have that `version`."""
        model = model._replace(version=getattr(parameters, "version", model.version))
        return cls(model, parameters.to_bytes(), list(payloads), list(decoded), parameters)

    @property
    def size(self) -> int:
        return len(self.shared) + sum(map(len, self.payloads))


class GeometryEncoder(Protocol):
    def pitch(self, quality: float | None) -> Pitch:
        """The cells that a cut between chunks must not split. They start at voxel 0."""

    def encode(self, parts: Sequence[Part], job: Job) -> Coded:
        """Code the parts' voxels. Each part decodes to at least one voxel."""


class ColorEncoder(Protocol):
    def encode(self, parts: Sequence[Part], colors: Sequence[Array], job: Job) -> Coded:
        """Code each part's (n, 3) uint8 RGB on its voxels, which the decoder will already have."""


class FieldsEncoder(Protocol):
    def encode(self, chunks: Sequence[Columns], job: Job) -> Coded:
        """Code each chunk exactly."""


class GeometryDecoder(Protocol):
    """Built from the bytes that a stream's chunks share. `decode` runs on several threads at once."""

    def decode(self, payload: bytes, box: Box, count: int) -> Array:
        """One chunk's voxels, inside `box`. Raises StreamError before it holds many more than `count`."""


class ColorDecoder(Protocol):
    """Built from the bytes that a stream's chunks share. `decode` runs on several threads at once."""

    def decode(self, payload: bytes, box: Box, voxels: Array) -> Array:
        """(n, 3) uint8 RGB, one row a voxel."""
