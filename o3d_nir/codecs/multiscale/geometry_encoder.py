"""The encoder of the multiscale geometry model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import numpy as np

from o3d_nir.bitstream.container import MAX_CHUNK_ROWS
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Coded, Job, Part, Pitch
from o3d_nir.codecs.fit_tasks import FitTask, Recipe, traces_for, worth_fitting
from o3d_nir.codecs.multiscale import occupancy, selection, upsampling
from o3d_nir.codecs.multiscale.cells import Lattice, sides_of
from o3d_nir.codecs.multiscale.geometry import MODEL, THRESHOLD_UNIT, GeometryParameters
from o3d_nir.codecs.multiscale.network import Network
from o3d_nir.codecs.multiscale.seams import lay_out
from o3d_nir.codecs.multiscale.upsampling import VOXEL, upsample
from o3d_nir.errors import UsageError
from o3d_nir.kernels.keys import parents_of, to_keys, to_voxels
from o3d_nir.kernels.learner import Rates
from o3d_nir.kernels.trace import Trace
from o3d_nir.machine import parallel_map

_PITCHES = {0: 12, 1: 11, 2: 8, 3: 6, 4: 5, 5: 4, 6: 3, 7: 7 / 3, 8: 2, 9: 5 / 3, 11: 1}
"""A cell's mean side in voxels, by quality."""

_DECISIONS, _CELLS, _TRACED_VOXELS = 2_500_000, 200_000, 64
_TRIAL_CELLS = 20_000
_RATES = (Rates(16, 5, 1, 4), Rates(24, 16, 16, 10))
"""For most clouds, and for those with a lattice or other habits that the prior has not met."""


@dataclass(frozen=True)
class MultiscaleGeometryEncoder:
    """`pooling`, from 0 to 8, is how far a voxel is kept for its column's sake rather than its own."""

    LABEL = "MultiscaleGeometryEncoder"
    codes_exactly: ClassVar = True

    pooling: int = 8
    occupancy: Recipe = Recipe(2000, 1024, 1e-2, 32)  # noqa: RUF009
    upsampling: Recipe = Recipe(700, 384, 3e-3, 32)  # noqa: RUF009

    def __post_init__(self) -> None:
        if not 0 <= self.pooling <= 8:
            raise UsageError("pooling must be from 0 to 8")

    def pitch(self, quality: float | None) -> Pitch:
        return cell_sides(_pitch(quality))

    def encode(self, parts: Sequence[Part], job: Job) -> Coded:
        octree = _Octree(self, parts, job)
        upsampler = _Upsampling(self, parts, octree, job) if octree.lattices[0].pitch > VOXEL else None
        if upsampler and not job.parameters and (own := upsampler.network.trained(job.trained)):
            octree.payloads = octree.code(octree.model)
            upsampler.consider(own, octree.size, binding=own.key in job.binding)
        for _ in range(job.rounds_on(parts)):
            tasks = [octree.study(), *([upsampler.study(octree.size)] if upsampler else [])]
            if not worth_fitting(tasks, octree.size):
                break
            from o3d_nir.codecs.correction import correct

            networks = correct(tasks, job)
            octree.consider(networks[0])
            if upsampler:
                upsampler.consider(networks[1], octree.size)
        payloads = octree.payloads or octree.code(octree.model)
        if not upsampler:
            return Coded.of(MODEL, octree.model, payloads, [part.voxels for part in parts])
        decoded = [
            to_voxels(keys) + part.box.low for keys, part in zip(upsampler.choice.keys, parts, strict=True)
        ]
        return Coded.of(MODEL, upsampler.complete(octree.model), payloads, decoded)

    def code(self, parts: Sequence[Part], model: GeometryParameters, around: Array | None) -> Coded:
        """With these very networks and cells. `around` is the (n, 3) voxels of the next tiles."""
        lattices, cells = lay_out(parts, model.pitch, around)
        payloads = parallel_map(model.encode_cells, lattices, cells)
        if not model.upsampler:
            return Coded.of(MODEL, model, payloads, [part.voxels for part in parts])
        mlp, last = model.upsampler.mlp, model.stages[-1]

        def fill(lattice: Lattice, keys: Array) -> tuple[Array, Array]:
            start = model.last_cells(lattice, keys, selection.room(model.pitch, keys))
            return upsample(mlp, start, last.selection, selection.room(last.pitch, start.keys))

        filled, threshold = parallel_map(fill, lattices, cells), last.selection.threshold
        # Scattered points under a surface's settings could grow past what a chunk holds.
        while any(np.count_nonzero(scores > threshold) > MAX_CHUNK_ROWS for _, scores in filled):
            threshold += THRESHOLD_UNIT
        stages = [*model.stages[:-1], last._replace(selection=last.selection._replace(threshold=threshold))]
        decoded = [
            to_voxels(np.sort(keys[scores > threshold])) + part.box.low
            for (keys, scores), part in zip(filled, parts, strict=True)
        ]
        return Coded.of(MODEL, replace(model, stages=stages), payloads, decoded)

    def tasks(self, parts: Sequence[Part], job: Job) -> list[FitTask]:
        """What the octree's network meets in these parts, and then the upsampler if the job is lossy."""
        octree = _Octree(self, parts, job)
        first = octree.study()
        return (
            [first]
            if job.quality is None
            else [first, _Upsampling(self, parts, octree, job).study(octree.size)]
        )


class _Octree:
    """The parts' cells, with the best network for them so far and its payloads."""

    def __init__(self, settings: MultiscaleGeometryEncoder, parts: Sequence[Part], job: Job) -> None:
        self.recipe, self.job = settings.occupancy, job
        self.lattices, self.cells = lay_out(parts, _pitch(job.quality))
        self.payloads: list[bytes] = []
        self.model = GeometryParameters(Network.shipped(occupancy.ROLE), self._rates())
        if job.parameters:
            self.model = replace(self.model, octree=job.parameters.octree)
        elif (own := self.model.octree.trained(job.trained)) and (own.key in job.binding or self._pays(own)):
            self.model = replace(self.model, octree=own)

    @property
    def size(self) -> int:
        return len(self.model.octree.to_bytes()) + sum(map(len, self.payloads))

    def code(self, model: GeometryParameters, *traces: Sequence[Trace]) -> list[bytes]:
        self.job.progress("coding geometry", 0, 1)
        payloads = parallel_map(model.encode_cells, self.lattices, self.cells, *traces)
        self.job.progress("coding geometry", 1, 1)
        return payloads

    def study(self) -> FitTask:
        wanted = _DECISIONS * self.job.budget.samples
        traces = traces_for(
            self.model.octree.mlp.span(1), occupancy.TARGETS, list(map(_decisions, self.cells)), wanted
        )
        self.payloads = self.code(self.model, traces)
        return FitTask.of(self.model.octree, traces, self.recipe, self.job)

    def consider(self, network: Network) -> None:
        model = replace(self.model, octree=network)
        payloads = self.code(model)
        if len(network.to_bytes()) + sum(map(len, payloads)) < self.size:
            self.model, self.payloads = model, payloads

    def _rates(self) -> Rates:
        """Whichever code the slab smallest."""
        trials = [GeometryParameters(Network.shipped(occupancy.ROLE), rates) for rates in _RATES]
        return _RATES[int(np.argmin(parallel_map(self._slab_bytes, trials)))]

    def _pays(self, network: Network) -> bool:
        before, after = parallel_map(self._slab_bytes, [self.model, replace(self.model, octree=network)])
        slabs = sum(map(len, self.cells)) / min(len(self.cells[0]), _TRIAL_CELLS)
        return (before - after) * slabs > len(network.to_bytes())

    def _slab_bytes(self, model: GeometryParameters) -> int:
        """Of some cells from the first part's middle."""
        slab = self.cells[0][max(len(self.cells[0]) - _TRIAL_CELLS, 0) // 2 :][:_TRIAL_CELLS]
        return len(model.encode_cells(self.lattices[0], slab))


class _Upsampling:
    """The best upsampler for the parts so far, and the voxels that it gives."""

    def __init__(
        self, settings: MultiscaleGeometryEncoder, parts: Sequence[Part], octree: _Octree, job: Job
    ) -> None:
        self.settings, self.job = settings, job
        self.originals = [to_keys(part.voxels - part.box.low) for part in parts]
        earlier = job.parameters and job.parameters.upsampler
        self.network = earlier or Network.shipped(upsampling.ROLE)
        self.stages = selection.plan_stages(
            [Lattice(part.box, _pitch(job.quality)) for part in parts], self.originals
        )
        model = replace(octree.model, stages=self.stages, upsampler=self.network)
        rooms = [selection.room(model.pitch, cells) for cells in octree.cells]
        self.cells = parallel_map(model.last_cells, octree.lattices, octree.cells, rooms)
        self.choice = self._choose(self.network)

    def complete(self, model: GeometryParameters) -> GeometryParameters:
        stages = [*self.stages[:-1], self.stages[-1]._replace(selection=self.choice.selection)]
        return replace(model, stages=stages, upsampler=self.network)

    def study(self, octree_bytes: int) -> FitTask:
        voxels = round((self.stages[-1].pitch / VOXEL) ** 3)
        sizes = [len(cells.keys) for cells in self.cells]
        traces = traces_for(self.network.mlp.span(1), 2 * min(voxels, _TRACED_VOXELS), sizes, _CELLS)
        parallel_map(
            upsampling.trace_cells, [self.network.mlp] * len(sizes), self.cells, self.originals, traces
        )
        # The loss is near a third of a bit, and a share of it is worth about that share of the bytes.
        value = 3 * 8 * octree_bytes / sum(sizes)
        return FitTask.of(self.network, traces, self.settings.upsampling, self.job, value)

    def consider(self, network: Network, octree_bytes: int, binding: bool = False) -> None:
        """Bytes fall about as fast as the squared error grows, so their product decides."""
        choice = self._choose(network)
        before = self.choice.error * (octree_bytes + len(self.network.to_bytes()))
        if binding or choice.error * (octree_bytes + len(network.to_bytes())) < before:
            self.network, self.choice = network, choice

    def _choose(self, network: Network) -> selection.Choice:
        self.job.progress("upsampling", 0, 1)
        choice = selection.choose(network, self.cells, self.originals, self.settings.pooling)
        self.job.progress("upsampling", 1, 1)
        return choice


def cell_sides(pitch: int) -> Pitch:
    return tuple(Fraction(side, VOXEL) for side in sides_of(pitch).tolist())


def _pitch(quality: float | None) -> int:
    if quality is None:
        return VOXEL
    return round(VOXEL * np.exp(np.interp(quality, list(_PITCHES), np.log(list(_PITCHES.values())))))


def _decisions(cells: Array) -> int:
    """Eight for each node of the octree above the cells."""
    count = 0
    while len(cells) > 1:
        cells = parents_of(cells)
        count += 8 * len(cells)
    return count
