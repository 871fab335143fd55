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
from o3d_nir.bitstream.boxes import Box
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Job, Part
from o3d_nir.codecs.coordinate.cubes import cubes_of, inside_cube
from o3d_nir.codecs.coordinate.encoder import joined
from o3d_nir.codecs.coordinate.geometry import OccupancyField
from o3d_nir.codecs.coordinate.geometry_encoder import NIRGeometryEncoder
from o3d_nir.codecs.coordinate.networks import OccupancyNetwork
from o3d_nir.codecs.coordinate.program import UNIT
from o3d_nir.fitting.loop import Runtime, Schedule, find_device, fit, one_thread

_PLAIN_BATCH = 4096
_TIMED_CUBES = 2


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


def training(encoder: NIRGeometryEncoder, part: Part, job: Job) -> tuple[float, float]:
    """Seconds a step, plain and ours, from the same sampler, after as many steps of warming up."""
    (voxels, frame), device = joined([part]), find_device(job.device)
    sample = encoder.sampler(voxels, frame, device)
    steps, clock = (1000, time.perf_counter) if device.type == "cuda" else (30, time.process_time)
    marks = []

    def mark(stage: str, done: int, total: int) -> None:
        if done % steps == 0:
            torch.zeros(1, device=device).item()  # waits for the device
            marks.append(clock())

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

    plan = encoder.plan(frame, len(voxels), job)
    ours = OccupancyNetwork(plan.architecture, plan.recipe, alpha=0.5).to(device)
    runtime = Runtime(mixed_precision=True, cuda_graph=True)
    fit(ours, sample, Schedule(2 * steps, 1e-3), 0, "ours", mark, runtime)
    return (marks[1] - marks[0]) / steps, (marks[3] - marks[2]) / steps


@torch.no_grad()
def decoding(voxels: Array, field: OccupancyField) -> tuple[float, float]:
    """CPU seconds a voxel, plain and ours, with the same weights. Prints how far the two differ."""
    network, bits = field.network, field.cube_bits
    corners = cubes_of(voxels, bits)[:_TIMED_CUBES, None] << bits
    candidates = (corners + inside_cube(bits)).reshape(-1, 3)
    plain = Plain()
    for parameter, levels in zip(plain.parameters(), network.weights.levels, strict=True):
        parameter.copy_(torch.from_numpy(levels / network.weights.divisor))
    batches = torch.from_numpy(network.frame.normalise(candidates)).split(_PLAIN_BATCH)
    relative = candidates - np.array(network.frame.origin)
    theirs = torch.cat([plain(batch) for batch in batches])
    ours = torch.from_numpy(network.program.run(relative) / UNIT).sigmoid()
    print(f"occupancies of up to {theirs.max():.2f} differ by at most {(theirs - ours).abs().max():.4f}")

    def best(run: Callable[[], object]) -> float:
        return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=3)) / len(candidates)

    return best(lambda: [plain(batch) for batch in batches]), best(lambda: network.program.run(relative))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cloud", type=Path, help="a voxelised cloud")
    add("--steps", type=int, default=2000, help="of the fit whose weights are decoded (default: 2000)")
    add("--checkpoint-dir", help="keep that fit here, for the next run")
    add("--device", default="cpu", help="where to fit (default: cpu)")
    args = parser.parse_args()
    voxels = np.unique(o3d_nir.read(args.cloud).positions.astype(np.int64), axis=0)
    encoder = NIRGeometryEncoder(steps=args.steps, mixed_precision=True, checkpoint_dir=args.checkpoint_dir)
    part, job = Part(Box.around(voxels), voxels), Job(quality=5, device=args.device)
    with one_thread():
        plain, ours = training(encoder, part, job)
        print(f"a step: plain {plain * 1e3:.2f} ms, ours {ours * 1e3:.2f} ms, {plain / ours:.1f}x")
        field = encoder.fit([part], job)
        levels = np.concatenate([level.ravel() for level in field.network.weights.levels])
        print(f"weights that are not zero after {args.steps} steps: {np.mean(levels != 0):.1%}")
        plain, ours = decoding(voxels, field)
        print(f"a voxel: plain {plain * 1e6:.2f} us, ours {ours * 1e6:.2f} us, {plain / ours:.1f}x")


if __name__ == "__main__":
    main()
