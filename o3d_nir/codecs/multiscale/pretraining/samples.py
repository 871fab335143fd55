"""One procedural cloud, coded by the real kernels, as training samples for each prior."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from o3d_nir.bitstream.boxes import Box
from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale import filtering, occupancy, splitting, upsampling
from o3d_nir.codecs.multiscale.cells import Lattice
from o3d_nir.codecs.multiscale.color import ColorParameters, ColorTargets, Steps
from o3d_nir.codecs.multiscale.colorspace import LEVEL
from o3d_nir.codecs.multiscale.geometry import GeometryParameters
from o3d_nir.codecs.multiscale.network import Network, Role
from o3d_nir.codecs.multiscale.pretraining.capture import capture
from o3d_nir.codecs.multiscale.pretraining.noise import log_uniform
from o3d_nir.codecs.multiscale.pretraining.shapes import random_shape
from o3d_nir.codecs.multiscale.pretraining.textures import paint
from o3d_nir.codecs.multiscale.selection import plan_stages, room
from o3d_nir.codecs.multiscale.upsampling import SIDE, VOXEL
from o3d_nir.kernels.keys import parents_of, to_keys
from o3d_nir.kernels.learner import Rates
from o3d_nir.kernels.trace import Trace

_COLORED_VOXELS = 50_000
_COLOR_SAMPLES = 9_000
_TRACED_VOXELS = 64


def write_samples(networks: Mapping[Role, Network], seed: tuple[int, int], root: Path) -> Path:
    """Save one cloud's samples in a new folder. Files reach the trainer faster than a pipe does."""
    folder = root / str(seed[1])
    folder.mkdir()
    for role, (inputs, targets) in cloud_samples(networks, seed).items():
        np.save(folder / f"{role.name}.inputs.npy", inputs)
        np.save(folder / f"{role.name}.targets.npy", targets)
    return folder


def cloud_samples(networks: Mapping[Role, Network], seed: tuple[int, ...]) -> dict[Role, tuple[Array, Array]]:
    """For each network: int16 inputs and float16 targets, as it meets them with its present weights."""
    rng = np.random.default_rng(seed)
    shape = random_shape(rng)
    taken = capture(rng, shape)
    traces: dict[Role, list[Trace]] = {role: [] for role in networks}

    def trace(role: Role, targets: int, share: float, capacity: int) -> Trace:
        traces[role].append(Trace.of(networks[role].mlp.span(0), targets, share, capacity))
        return traces[role][-1]

    keys = to_keys(taken.voxels - taken.voxels.min(axis=0))
    for pitch in (VOXEL, _random_pitch(rng), _random_pitch(rng)) if occupancy.ROLE in networks else ():
        lattice = Lattice(Box.around(taken.voxels), pitch)
        cells = lattice.cells_of(keys)
        # Sparse clouds have many more open decisions a voxel, and must not swamp the others.
        share = min(30_000 / len(cells), 1) * (len(cells) / len(parents_of(cells)) / 4) ** 2
        recorder = trace(occupancy.ROLE, occupancy.TARGETS, share, 100_000)
        GeometryParameters(networks[occupancy.ROLE], Rates()).encode_cells(lattice, cells, recorder)

    for guessed in [False] * 6 + [True] if upsampling.ROLE in networks else ():
        network = networks[upsampling.ROLE]
        pitch = int(rng.choice([4, 5, 6, 8, 11])) * VOXEL if guessed else _random_pitch(rng)
        lattice = Lattice(Box.around(taken.voxels + rng.integers(0, 1000, 3)), pitch)
        stages, cells = plan_stages([lattice], [keys])[: 1 + guessed], lattice.cells_of(keys)
        framed = GeometryParameters(network, Rates(), stages, network).last_cells(
            lattice, cells, room(pitch, cells)
        )
        share = min((7000 if guessed else 4000) / len(framed.keys), 1)
        upsampling.trace_cells(
            network.mlp, framed, keys, trace(upsampling.ROLE, 2 * _TRACED_VOXELS, share, 8000)
        )

    for _ in range(2 if networks.keys() - {occupancy.ROLE, upsampling.ROLE} else 0):
        distance = np.abs(taken.voxels - rng.choice(taken.voxels)).max(1)
        voxels = taken.voxels[distance <= np.quantile(distance, min(_COLORED_VOXELS / len(distance), 1))]
        rgb, box = paint(rng, shape, (voxels - taken.shift) @ taken.turn.T), Box.around(voxels)
        budget = (_COLOR_SAMPLES / len(voxels), 2 * _COLOR_SAMPLES)
        if splitting.EXACT_ROLE in networks:
            source = replace(
                ColorTargets.of(voxels, box, rgb, True),
                splits=trace(splitting.EXACT_ROLE, splitting.TARGETS, *budget),
            )
            ColorParameters(Steps(), networks[splitting.EXACT_ROLE]).encode(source)
        if splitting.LOSSY_ROLE in networks:
            source = replace(
                ColorTargets.of(voxels, box, rgb, False),
                price=rng.uniform(0.07, 0.12),
                splits=trace(splitting.LOSSY_ROLE, splitting.TARGETS, *budget),
                filters=trace(filtering.ROLE, filtering.TARGETS, 0.6 * budget[0], budget[1]),
            )
            step = log_uniform(rng, 3, 80) * LEVEL
            steps = Steps(round(step), round(step * rng.uniform(0.9, 1.3)))
            ColorParameters(steps, networks[splitting.LOSSY_ROLE], networks[filtering.ROLE]).encode(source)

    joined = {role: zip(*(one.samples for one in many), strict=True) for role, many in traces.items()}
    return {
        role: (np.concatenate(inputs), np.concatenate(targets).clip(-2048, 2048).astype(np.float16))
        for role, (inputs, targets) in joined.items()
    }


def _random_pitch(rng: Generator) -> int:
    """Mostly whole; otherwise whole along each axis, or anything."""
    kind = rng.choice(3, p=(0.65, 0.2, 0.15))
    if kind == 0:
        return round(log_uniform(rng, 1.7, SIDE)) * VOXEL
    return (
        round(3 * log_uniform(rng, 1.3, 4)) * VOXEL // 3
        if kind == 1
        else round(log_uniform(rng, 1.1, SIDE) * VOXEL)
    )
