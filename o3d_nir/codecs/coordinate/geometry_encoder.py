"""The encoder of NIRGeometry: fit occupancy inside the non-empty cubes, quantise, then find the threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import torch

from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Coded, Job, Part, Pitch
from o3d_nir.codecs.coordinate import cubes
from o3d_nir.codecs.coordinate.encoder import CoordinateEncoder, Graded, joined
from o3d_nir.codecs.coordinate.geometry import MODEL, CoordinateGeometry, OccupancyField
from o3d_nir.codecs.coordinate.layout import MAX_BITS, Frame
from o3d_nir.codecs.coordinate.networks import OccupancyNetwork
from o3d_nir.codecs.coordinate.sampling import OccupancySampler
from o3d_nir.codecs.coordinate.threshold import Candidates, to_threshold
from o3d_nir.errors import InputError, UsageError
from o3d_nir.fitting.loop import find_device
from o3d_nir.progress import Progress


@dataclass(frozen=True, kw_only=True)
class NIRGeometryEncoder(CoordinateEncoder):
    """`partition_bits` is the paper's T and `threshold` its tau, which None leaves to the search."""

    LABEL = "NIRGeometryEncoder"
    name = "NIRGeometry"
    outputs = 1

    blocks: int = 2
    sparsity: Graded = (16, 0.0625)
    steps: Graded = 1_200_000
    divisor: Graded = 1024
    partition_bits: int = 5
    largest_cube: int = 1 << cubes.MAX_CUBE_BITS
    beta: float = 0.5
    threshold: float | None = None
    largest_ratio: float = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range("partition_bits", 0, MAX_BITS)
        self._check_range("beta", 0, 0.99)
        self._check_range("largest_ratio", 1, 4096)
        if self.threshold is not None:
            self._check_range("threshold", 1e-6, 1 - 1e-6)
        sides = [1 << bits for bits in range(cubes.MAX_CUBE_BITS + 1)]
        if self.largest_cube not in sides:
            raise UsageError(f"{self.name}: largest_cube must be one of {sides}, not {self.largest_cube!r}")

    def pitch(self, quality: float | None) -> Pitch:
        return (Fraction(self.largest_cube),) * 3

    def encode(self, parts: Sequence[Part], job: Job) -> Coded:
        field = self.fit(parts, job)
        threshold, candidates = self.choose_threshold(field, parts, job.progress)
        return Coded.of(
            MODEL,
            CoordinateGeometry(field, threshold),
            cube_payloads(parts, field.cube_bits),
            candidates.decoded(threshold),
        )

    def fit(self, parts: Sequence[Part], job: Job) -> OccupancyField:
        """The quantised network, as the decoder will run it."""
        voxels, frame = joined(parts)
        plan, bits = self.plan(frame, len(voxels), job), self.cube_bits(frame)
        sampler = self.sampler(voxels, frame, find_device(job.device))
        build = partial(OccupancyNetwork, alpha=1 - sampler.beta)
        fingerprint = self._fingerprint(plan, job.seed, voxels, bits, sampler.beta)
        return OccupancyField(self._fit(plan, build, sampler, fingerprint, job), bits)

    def sampler(self, voxels: Array, frame: Frame, device: torch.device) -> OccupancySampler:
        return OccupancySampler(voxels, frame, self.cube_bits(frame), self.beta, self.batch_size, device)

    def choose_threshold(
        self, field: OccupancyField, parts: Sequence[Part], progress: Progress
    ) -> tuple[int, Candidates]:
        if self.threshold is not None:
            threshold = to_threshold(self.threshold)
            candidates = Candidates.collect(field, parts, progress, floor=threshold)
            if candidates.floor > threshold:
                raise InputError(
                    f"a threshold of {self.threshold:g} keeps more voxels than a chunk holds; "
                    "raise it, or leave it empty"
                )
            return threshold, candidates
        candidates = Candidates.collect(field, parts, progress, ratio=self.largest_ratio)
        return candidates.best_threshold(self.largest_ratio, progress), candidates

    def cube_bits(self, frame: Frame) -> int:
        """N - T, unless that gives cubes above `largest_cube`."""
        return min(max(frame.bits - self.partition_bits, 0), self.largest_cube.bit_length() - 1)


def cube_payloads(parts: Sequence[Part], bits: int) -> list[bytes]:
    return [cubes.encode(cubes.cubes_of(part.voxels, bits), part.box, bits) for part in parts]
