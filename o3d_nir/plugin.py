"""All that a model of another package needs: see docs/plugins.md."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from o3d_nir.bitstream.boxes import Box, ModelId
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import UNIT_PITCH, Coded, ColorDecoder, GeometryDecoder, Job, Part, Pitch

__all__ = ["Box", "Coded", "ColorModel", "GeometryModel", "Job", "Part"]


class _Model(ABC):
    decoders: ClassVar[Mapping[int, Callable[[bytes], GeometryDecoder | ColorDecoder]]]
    """For each version that the model has ever written, what builds a decoder from the shared bytes."""

    codes_exactly: ClassVar[bool] = False
    """Whether it accepts a `job.quality` of None. Otherwise the default model codes what must be exact."""

    def coded(self, payloads: Sequence[bytes], decoded: Sequence[Array], shared: bytes = b"") -> Coded:
        """What `encode` returns: each part's bytes and what they decode to, in the highest version."""
        return Coded(ModelId(type(self).__name__, max(self.decoders)), shared, list(payloads), list(decoded))


class GeometryModel(_Model):
    """Subclass it as a frozen dataclass. Its fields are its config keys, and its name its entry point's."""

    @abstractmethod
    def encode(self, parts: Sequence[Part], job: Job) -> Coded:
        """Code the parts' voxels. Each part decodes to at least one voxel, inside its box."""

    def pitch(self, quality: float | None) -> Pitch:
        """The encoder may cut a cloud into parts between any two voxels."""
        return UNIT_PITCH


class ColorModel(_Model):
    """Subclass it as a frozen dataclass. Its fields are its config keys, and its name its entry point's."""

    @abstractmethod
    def encode(self, parts: Sequence[Part], colors: Sequence[Array], job: Job) -> Coded:
        """Code each part's (n, 3) uint8 RGB on its voxels, which the decoder will already have."""
