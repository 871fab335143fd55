"""Times Points2Pix's training step against a plain float32 transcription of the same networks and losses.

    python scripts/points2pix_speed.py CONFIG [STEPS]

Both get the same random batch, so reading and cropping are left out. The discriminator takes part.
"""

import sys
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from o3d_nir import config
from o3d_nir.points2pix.experiment import Experiment
from o3d_nir.points2pix.networks.boxes import close_ups, inside
from o3d_nir.points2pix.networks.convolutions import Down, InstanceNorm, Up
from o3d_nir.points2pix.networks.gan import (
    Batch,
    ConditionalGAN,
    Conditions,
    discriminator_loss,
    structure_loss,
)
from o3d_nir.points2pix.networks.pointnet import PooledMLP
from o3d_nir.points2pix.networks.step import Trainer


class Plain:
    """Channels first, torch's own layers, and Adam as it comes."""

    def __init__(self, network: ConditionalGAN, batch: Batch) -> None:
        self.network, self.design, self.boxes = deepcopy(network), network.design, batch.boxes
        for parent in list(self.network.modules()):
            for name, layer in parent.named_children():
                if isinstance(layer, InstanceNorm):
                    setattr(parent, name, nn.InstanceNorm2d(layer.num_features, affine=True))
                elif isinstance(layer, Down | Up):
                    layer.__class__ = type(layer).__base__
        self.points = batch.conditions.points
        self.image, self.target = (
            one.permute(0, 3, 1, 2).contiguous() for one in (batch.conditions.image, batch.target)
        )
        parts = self.network.generator, self.network.discriminator
        self.optimizers = [torch.optim.Adam(part.parameters(), 2e-4, (0.5, 0.999)) for part in parts]

    def generate(self) -> Tensor:
        own = self.network.generator
        first, *rest = own.pointnet.transform
        matrices = nn.Sequential(*rest)(pooled(first, self.points)).view(-1, 3, 3)
        skips = [self.image]
        for layer in own.down:
            skips.append(layer(skips[-1]))
        features = pooled(own.pointnet.features, self.points @ matrices)[:, :, None, None]
        features = torch.cat([skips.pop(), features], 1)
        for level, layer in enumerate(own.up):
            features = functional.dropout(layer(features), own.dropout if level < 3 else 0)
            features = torch.cat([features, skips.pop()], 1)
        return own.paint(features).tanh()

    def step(self) -> None:
        design, judge, pictures = self.design, self.network.discriminator, self.generate()
        real, fake = self.judged(self.target), self.judged(pictures)
        self.descend(1, discriminator_loss(*judge(real, fake.detach())))
        judge.requires_grad_(False)
        weights = torch.where(inside(self.boxes, design.resolution), 1, design.background_weight)[:, None]
        loss = design.lambda_l1 * ((pictures - self.target).abs() * weights).mean()
        loss += design.lambda_gan * functional.softplus(-judge(fake)[0]).mean()
        if design.lambda_structure:
            loss += design.lambda_structure * structure_loss(real[:, :3], fake[:, :3])
        self.descend(0, loss)
        judge.requires_grad_(True)
        if self.network.averaged:
            for old, new in zip(
                self.network.averaged.parameters(), self.network.generator.parameters(), strict=True
            ):
                old.lerp_(new.detach(), 1 - design.average)

    def judged(self, pictures: Tensor) -> Tensor:
        if self.design.discriminator.conditional:
            pictures = torch.cat([pictures, self.image], 1)
        return close_ups(pictures, self.boxes, self.design.close_up) if self.design.close_up else pictures

    def descend(self, which: int, loss: Tensor) -> None:
        self.optimizers[which].zero_grad()
        loss.backward()
        self.optimizers[which].step()


def pooled(layers: PooledMLP, points: Tensor) -> Tensor:
    return layers.last(layers.hidden(points)).max(1).values


def seconds(step: Callable[[], object], steps: int) -> float:
    """The median, after two steps to warm up."""
    times = []
    for _ in range(steps + 2):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return sorted(times[2:])[steps // 2]


def main(name: str, steps: str = "10") -> None:
    experiment = Experiment.from_config(config.read_config(name))
    network, count = experiment.network, experiment.run.batch_size
    design, side = network.design, network.design.resolution
    given = Conditions(
        torch.randn(count, design.num_points, 3), torch.rand(count, side, side, design.channels)
    )
    batch = Batch(given, torch.rand(count, side, side, 3), torch.tensor([[-0.7, -0.7, 0.7, 0.7]] * count))

    noiseless = deepcopy(network)
    noiseless.generator.dropout = 0
    same = Plain(noiseless, batch).generate().permute(0, 2, 3, 1)
    torch.testing.assert_close(noiseless(given), same, atol=1e-3, rtol=0)

    plain = seconds(Plain(network, batch).step, int(steps))
    print(f"plain float32: {count / plain:.1f} images a second")
    for mixed in (False, True):
        settings = replace(experiment.run.optimizer, head_start=0)
        trainer = Trainer(deepcopy(network), settings, torch.device("cpu"), mixed)
        ours = seconds(lambda trainer=trainer: trainer.step(batch, 0, 1), int(steps))
        precision = "bfloat16" if trainer.halved else "float32"
        print(f"ours, {precision}: {count / ours:.1f} images a second, {plain / ours:.2f} times as many")


if __name__ == "__main__":
    main(*sys.argv[1:])
