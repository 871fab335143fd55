"""Keeps the trainees supplied with samples from fresh clouds, coded with their recent weights.

Clouds arrive in a fixed order at fixed steps, so the result does not depend on the workers' speed.
"""

from collections import deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from o3d_nir.codecs.multiscale.network import Network, Prior
from o3d_nir.codecs.multiscale.pretraining.samples import write_samples
from o3d_nir.codecs.multiscale.pretraining.trainees import PriorNetwork
from o3d_nir.fitting.loop import Batch


@dataclass(frozen=True)
class FeedSettings:
    """`steps` batches of `batch` samples from `clouds` clouds. A trainee keeps the last `pool_bytes`."""

    steps: int
    clouds: int
    batch: int
    pool_bytes: int

    @property
    def ahead(self) -> int:
        """The clouds in the making. More would be coded with weights that are stale when they arrive."""
        return max(self.clouds // 40, 4)


class Pool:
    """The latest `capacity` samples for one trainee."""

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
        self, trainees: list[PriorNetwork], workers: Executor, folder: Path, seed: int, plan: FeedSettings
    ) -> None:
        self.trainees, self.workers, self.folder, self.seed, self.plan = trainees, workers, folder, seed, plan
        self.pools: dict[PriorNetwork, Pool] = {}
        self.pending: deque[Future[Path]] = deque()
        self.priors: list[Prior] = []
        self.ordered = 0

    def reach(self, step: int) -> None:
        """Take in the clouds that are due by this step."""
        while (
            self.ordered - len(self.pending)
            < self.plan.ahead // 2 + step * self.plan.clouds // self.plan.steps
        ):
            self._take_cloud(self.trainees[0].first.bias.device)

    def draw(self, generator: torch.Generator) -> Batch:
        return tuple(part for pool in self.pools.values() for part in pool.draw(self.plan.batch, generator))

    def _take_cloud(self, device: torch.device) -> None:
        while len(self.pending) < self.plan.ahead:
            if self.ordered % (self.plan.ahead // 4) == 0:
                self.priors = [trainee.prior() for trainee in self.trainees]
            networks = {prior.role: Network(prior) for prior in self.priors}
            self.pending.append(
                self.workers.submit(write_samples, networks, (self.seed, self.ordered), self.folder)
            )
            self.ordered += 1
        folder = self.pending.popleft().result()
        for trainee in self.trainees:
            paths = sorted(folder.glob(f"{trainee.role.name}.*.npy"))
            columns = [torch.from_numpy(np.load(path)).to(device) for path in paths]
            for path in paths:
                path.unlink()
            if trainee not in self.pools:
                size = sum(column[0].nbytes for column in columns)
                self.pools[trainee] = Pool(columns, self.plan.pool_bytes // size)
            self.pools[trainee].add(columns)
