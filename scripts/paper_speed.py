"""Times NIRGeometry at the paper's size beside a plain float32 PyTorch transcription, on one thread."""

import argparse
import math
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import o3d_nir
from o3d_nir.bitstream.container import Stream
from o3d_nir.bitstream.coordinate.cubes import cubes_of, inside_cube
from o3d_nir.bitstream.coordinate.geometry import MODEL, GeometryModel, OccupancyField
from o3d_nir.cloud import Array
from o3d_nir.encoder.coordinate_geometry import NIRGeometryEncoder
from o3d_nir.encoder.interface import Job
from o3d_nir.networks.coordinate import OccupancyNetwork
from o3d_nir.networks.coordinate_sampling import OccupancySampler
from o3d_nir.networks.fitting import Runtime, Schedule, fit, one_thread

BATCH = 4096


class Plain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(75, 512), nn.LayerNorm(512))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 512), nn.LayerNorm(512))
            for _ in range(2)
        )
        self.head = nn.Linear(512, 1)

    def forward(self, x: Tensor) -> Tensor:
        waves = [wave(2**k * math.pi * x) for k in range(12) for wave in (torch.sin, torch.cos)]
        trunk = self.stem(torch.cat([x, *waves], dim=1))
        for block in self.blocks:
            trunk = torch.relu(trunk + block(trunk))
        return torch.sigmoid(self.head(trunk))


def training(voxels: Array, field: OccupancyField, device: torch.device) -> tuple[float, float]:
    """Seconds a step, plain and ours, from the same sampler, after as many steps of warming up."""
    frame, steps = field.network.frame, 1000 if device.type == "cuda" else 20
    sample = OccupancySampler(voxels, frame, field.cube_bits, 0.5, BATCH, device)
    marks = []

    def mark(stage: str, done: int, total: int) -> None:
        if done % steps == 0:
            torch.zeros(1, device=device).item()  # waits for the device
            marks.append(time.perf_counter())

    plain, generator = Plain().to(device), torch.Generator(device)
    optimizer = torch.optim.Adam(plain.parameters(), 1e-3)
    for step in range(2 * steps):
        positions, occupied = sample(generator)
        p = plain(positions)
        right = torch.where(occupied > 0, p, 1 - p)
        l1 = sum(parameter.abs().sum() for parameter in plain.parameters())
        optimizer.zero_grad()
        ((-0.5 * (1 - right) ** 2 * right.log()).mean() + l1 / len(voxels)).backward()
        optimizer.step()
        mark("plain", step + 1, 2 * steps)

    plan = NIRGeometryEncoder().plan(frame, len(voxels), Job(quality=5))
    ours = OccupancyNetwork(plan.architecture, plan.recipe, alpha=0.5).to(device)
    fit(
        ours,
        sample,
        Schedule(2 * steps, 1e-3),
        0,
        "ours",
        mark,
        Runtime(mixed_precision=True, cuda_graph=True),
    )
    return (marks[1] - marks[0]) / steps, (marks[3] - marks[2]) / steps


@torch.no_grad()
def decoding(voxels: Array, field: OccupancyField) -> tuple[float, float]:
    """Seconds a voxel on the CPU, plain and ours, with the stream's weights on eight of its cubes."""
    network, bits = field.network, field.cube_bits
    candidates = ((cubes_of(voxels, bits)[:8, None] << bits) + inside_cube(bits)).reshape(-1, 3)
    plain = Plain()
    for parameter, levels in zip(plain.parameters(), network.weights.levels, strict=True):
        parameter.copy_(torch.from_numpy(levels / network.weights.divisor))
    batches = torch.from_numpy(network.frame.normalise(candidates)).split(BATCH)

    def best(run: Callable[[], object]) -> float:
        return min(timeit.repeat(run, number=1, repeat=3)) / len(candidates)

    relative = candidates - np.array(network.frame.origin)
    return best(lambda: [plain(batch) for batch in batches]), best(lambda: network.program.run(relative))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cloud", type=Path, help="a voxelised cloud")
    parser.add_argument("stream", type=Path, help="its .nir file, made with --config paper")
    parser.add_argument("device", nargs="?", default="cpu", help="where to time the fit")
    args = parser.parse_args()
    voxels, device = o3d_nir.read(args.cloud).positions.astype(np.int64), args.device
    sections = Stream.from_bytes(args.stream.read_bytes()).sections
    field = GeometryModel.from_bytes({section.model: section.shared for section in sections}[MODEL]).field
    with one_thread():
        plain, ours = training(voxels, field, torch.device(device))
        print(f"step on {device}: plain {plain * 1e3:.2f} ms, ours {ours * 1e3:.2f} ms, {plain / ours:.1f}x")
        plain, ours = decoding(voxels, field)
        print(f"voxel on cpu: plain {plain * 1e6:.2f} us, ours {ours * 1e6:.2f} us, {plain / ours:.1f}x")


if __name__ == "__main__":
    main()
