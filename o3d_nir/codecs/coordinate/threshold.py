"""The search for the occupancy threshold with the best D1, on the integer network's own scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir.bitstream.container import MAX_CHUNK_ROWS
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Part
from o3d_nir.codecs.coordinate.cubes import cubes_of
from o3d_nir.codecs.coordinate.geometry import ALWAYS, OccupancyField
from o3d_nir.codecs.coordinate.program import HIGHEST, UNIT
from o3d_nir.kernels.keys import to_keys, to_voxels
from o3d_nir.progress import Progress
from o3d_nir.spatial.nearest import nearest

_LOWEST_RATIO = 1 / 8

_SCORES = ALWAYS + HIGHEST + 1
_BISECTIONS = 10
_ENOUGH_QUERIES = 1 << 19


def to_threshold(tau: float) -> int:
    return round(UNIT * math.log(tau / (1 - tau)))


def to_tau(threshold: int) -> float:
    return 1 / (1 + math.exp(-threshold / UNIT))


@dataclass(frozen=True, eq=False)
class Candidates:
    """The voxels that score above `floor`: for each part their sorted keys and their scores.

    `original` is the sorted keys of the cloud itself. All keys count from `origin`.
    """

    origin: tuple[int, ...]
    original: Array
    keys: list[Array]
    scores: list[Array]
    floor: int

    @classmethod
    def collect(
        cls,
        field: OccupancyField,
        parts: Sequence[Part],
        progress: Progress,
        floor: int = -HIGHEST,
        ratio: float = math.inf,
    ) -> Self:
        """Score every voxel of the parts' cubes.

        The floor rises when it leaves more than `ratio` voxels a point, or more in a part than a chunk holds.
        """
        origin = field.network.frame.origin
        original = np.sort(np.concatenate([to_keys(part.voxels - origin) for part in parts]))
        cubes = [cubes_of(part.voxels, field.cube_bits) for part in parts]
        held: list[list[tuple[Array, Array]]] = [[] for _ in parts]
        counts, done = np.zeros(_SCORES, np.int64), 0
        for part, part_cubes, batches in zip(parts, cubes, held, strict=True):
            earlier = counts.copy()
            for keys, scores in field.scores(part_cubes, part.box):
                counts += np.bincount(ALWAYS - scores[scores > floor], minlength=_SCORES)
                fitting = _threshold_for(counts - earlier, MAX_CHUNK_ROWS)
                floor = max(floor, fitting, _threshold_for(counts, ratio * len(original)))
                batches.append((keys[scores > floor], scores[scores > floor]))
                done += len(keys)
                progress("scoring voxels", done, sum(map(len, cubes)))
        merged = [_merge(batches, floor) for batches in held]
        return cls(origin, original, [keys for keys, _ in merged], [scores for _, scores in merged], floor)

    def decoded(self, threshold: int) -> list[Array]:
        """Each part's voxels, as the decoder finds them with a threshold from `floor` up."""
        return [to_voxels(keys) + self.origin for keys in self._passing(threshold)]

    def ratio(self, threshold: int) -> float:
        """The scaling ratio: decoded voxels for each original one."""
        return sum(map(len, self._passing(threshold))) / len(self.original)

    def thresholds(self, ratios: Array) -> list[int]:
        """For each ratio, the lowest threshold that leaves at most so many voxels for each original one."""
        counts = np.bincount(ALWAYS - np.concatenate(self.scores), minlength=_SCORES)
        return [max(_threshold_for(counts, ratio * len(self.original)), self.floor) for ratio in ratios]

    def _errors(self, threshold: int) -> tuple[float, float]:
        """The mean squared distance from the original to the decoded cloud, and back. D1 is the larger."""
        decoded = np.sort(np.concatenate(self._passing(threshold)), kind="stable")
        sample = decoded[:: max(len(decoded) // _ENOUGH_QUERIES, 1)]
        missed, added = nearest(self.original, decoded), nearest(sample, self.original)
        return float(missed.squares.mean()), float(added.squares.mean())

    def best_threshold(self, largest_ratio: float, progress: Progress) -> int:
        """More voxels lower the first error and raise the second, so D1 is least where they cross."""
        ladder = self.thresholds(np.geomspace(_LOWEST_RATIO, largest_ratio, (1 << _BISECTIONS) - 1))
        tried: dict[int, tuple[float, float]] = {}
        low, high = -1, len(ladder)
        for done in range(1, _BISECTIONS + 1):
            middle = (low + high) // 2
            threshold = ladder[middle]
            missed, added = tried[threshold] = tried.get(threshold) or self._errors(threshold)
            low, high = (middle, high) if missed > added else (low, middle)
            progress("choosing the threshold", done, _BISECTIONS)
        return min(tried, key=lambda threshold: max(tried[threshold]))

    def _passing(self, threshold: int) -> list[Array]:
        return [keys[scores > threshold] for keys, scores in zip(self.keys, self.scores, strict=True)]


def _threshold_for(counts: Array, most: float) -> int:
    """The lowest that no more than `most` voxels pass, where `counts[i]` of them score ALWAYS - i."""
    return int(np.clip(ALWAYS - np.searchsorted(counts.cumsum(), most, side="right"), -HIGHEST, HIGHEST))


def _merge(batches: Sequence[tuple[Array, Array]], floor: int) -> tuple[Array, Array]:
    keys = np.concatenate([keys[scores > floor] for keys, scores in batches])
    scores = np.concatenate([scores[scores > floor] for _, scores in batches])
    order = np.argsort(keys)
    return keys[order], scores[order]
