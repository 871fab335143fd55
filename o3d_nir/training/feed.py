"""Keeps the students supplied with samples from fresh clouds, coded with their recent weights.

Clouds arrive in a fixed order at fixed steps, so the result does not depend on the workers' speed.
"""

from collections import deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from o3d_nir.bitstream.multiscale.network import Network, Prior
from o3d_nir.networks.fitting import Batch
from o3d_nir.training.samples import write_samples
from o3d_nir.training.students import Student


@dataclass(frozen=True)
class Plan:
    """`steps` batches of `batch` samples from `clouds` clouds. A student keeps the last `pool_bytes`."""

    steps: int
    clouds: int
    batch: int
    pool_bytes: int

    @property
    def ahead(self) -> int:
        """The clouds in the making. More would be coded with weights that are stale when they arrive."""
        return max(self.clouds // 40, 4)


class Pool:
    """The latest `capacity` samples for one student."""

    def __init__(self, first: list[Tensor], capacity: int) -> None:
        self.columns = [column.new_empty((capacity, column.shape[1])) for column in first]
        self.capacity, self.added = capacity, 0

    def add(self, columns: list[Tensor]) -> None:
        rows = (self.added + torch.arange(len(columns[0]), device=columns[0].device)) % self.capacity
        for pooled, column in zip(self.columns, columns, strict=True):
            pooled[rows] = column
        self.added += len(rows)

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        filled = min(self.added, self.capacity)
        rows = torch.randint(filled, (size,), generator=generator, device=generator.device)
        return self.columns[0][rows], self.columns[1][rows].float()


class Feed:
    """Takes in the plan's clouds evenly over its steps."""

    def __init__(
        self, students: list[Student], workers: Executor, folder: Path, seed: int, plan: Plan
    ) -> None:
        self.students, self.workers, self.folder, self.seed, self.plan = students, workers, folder, seed, plan
        self.pools: dict[Student, Pool] = {}
        self.pending: deque[Future[Path]] = deque()
        self.priors: list[Prior] = []
        self.ordered = 0

    def reach(self, step: int) -> None:
        """Take in the clouds that are due by this step."""
        while (
            self.ordered - len(self.pending)
            < self.plan.ahead // 2 + step * self.plan.clouds // self.plan.steps
        ):
            self._take_cloud(self.students[0].first.bias.device)

    def draw(self, generator: torch.Generator) -> Batch:
        return tuple(part for pool in self.pools.values() for part in pool.draw(self.plan.batch, generator))

    def _take_cloud(self, device: torch.device) -> None:
        while len(self.pending) < self.plan.ahead:
            if self.ordered % (self.plan.ahead // 4) == 0:
                self.priors = [student.prior() for student in self.students]
            networks = {prior.role: Network(prior) for prior in self.priors}
            self.pending.append(
                self.workers.submit(write_samples, networks, (self.seed, self.ordered), self.folder)
            )
            self.ordered += 1
        folder = self.pending.popleft().result()
        for student in self.students:
            paths = sorted(folder.glob(f"{student.role.name}.*.npy"))
            columns = [torch.from_numpy(np.load(path)).to(device) for path in paths]
            for path in paths:
                path.unlink()
            if student not in self.pools:
                size = sum(column[0].nbytes for column in columns)
                self.pools[student] = Pool(columns, self.plan.pool_bytes // size)
            self.pools[student].add(columns)
