"""Both networks, with the losses of Eq. 9 and 10."""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, softplus
from torch.optim import Adam

from o3d_nir.points2pix.networks.boxes import close_ups, inside
from o3d_nir.points2pix.networks.design import Design, Positive, Share
from o3d_nir.points2pix.networks.discriminator import PatchGAN
from o3d_nir.points2pix.networks.generator import Generator

_FLAT = 0.06**2  # SSIM's second constant, for pictures from -1 to 1


class Conditions(NamedTuple):
    """All that the generator gets: c1 as (batch, n, 3), and c2 with c3 as (batch, side, side, 3 or 6)."""

    points: Tensor
    image: Tensor

    def to(self, device: torch.device) -> Conditions:
        return Conditions(self.points.to(device), self.image.to(device))


class Batch(NamedTuple):
    """`target` is (batch, side, side, 3) in -1 to 1. `boxes` is (batch, 4), as `close_ups` takes it."""

    conditions: Conditions
    target: Tensor
    boxes: Tensor


@dataclass(frozen=True)
class Optimizer:
    """Adam's settings. The rate falls in a line to zero over the last `decay` of the steps.

    For the first `head_start` of them, the generator learns without the discriminator.
    """

    lr: Positive = 2e-4
    discriminator_lr: Positive | None = None
    betas: tuple[Share, Share] = (0.5, 0.999)
    decay: Share = 0.0
    head_start: Share = 0.0


class ConditionalGAN(nn.Module):
    def __init__(self, design: Design, seed: int = 0) -> None:
        super().__init__()
        self.design = design
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.generator, self.discriminator = Generator(design), PatchGAN(design)
        self.averaged = deepcopy(self.generator).requires_grad_(False) if design.average else None

    def forward(self, conditions: Conditions) -> Tensor:
        """The pictures. Outside training they come from the averaged weights, where the design keeps them."""
        return (self.generator if self.training else self.averaged or self.generator)(*conditions)

    def judged(self, pictures: Tensor, batch: Batch) -> Tensor:
        """What the discriminator sees of generated or real pictures. They are the first three channels."""
        if self.design.discriminator.conditional:
            pictures = torch.cat([pictures, batch.conditions.image], 3)
        pictures = pictures.permute(0, 3, 1, 2)
        if self.design.close_up:
            pictures = close_ups(pictures, batch.boxes, self.design.close_up)
        return pictures.contiguous(memory_format=torch.channels_last)

    def get_loss(self, results: Tensor, batch: Batch, adversarial: bool = True) -> dict[str, Tensor]:
        """The weighted terms of Eq. 10, and those that the design adds.

        The generator maximises log D in place of minimising log(1 - D), whose gradient vanishes early on.
        """
        design, fake = self.design, self.judged(results, batch)
        errors = (results - batch.target).abs()
        if design.background_weight != 1:
            weights = torch.where(inside(batch.boxes, design.resolution), 1.0, design.background_weight)
            errors = errors * weights[..., None].expand_as(errors).contiguous()
        losses = {"l1": design.lambda_l1 * errors.mean()}
        if adversarial:
            losses["adversarial"] = design.lambda_gan * softplus(-self.discriminator(fake)[0].float()).mean()
        if design.lambda_structure:
            real = self.judged(batch.target, batch)
            losses["structure"] = design.lambda_structure * structure_loss(real[:, :3], fake[:, :3])
        return losses

    def get_optimizer(self, settings: Optimizer) -> tuple[Adam, Adam]:
        """The generator's, then the discriminator's."""
        return (
            Adam(self.generator.parameters(), settings.lr, settings.betas, fused=True),
            Adam(
                self.discriminator.parameters(),
                settings.discriminator_lr or settings.lr,
                settings.betas,
                fused=True,
            ),
        )


def discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    """Eq. 9 from the logits, negated and halved as in pix2pix."""
    return (softplus(-real.float()).mean() + softplus(fake.float()).mean()) / 2


def structure_loss(real: Tensor, fake: Tensor) -> Tensor:
    """One less SSIM's contrast and structure term, at three scales.

    Where the points leave an edge in doubt, L1 is least for a smear. This is least at the true contrast.
    """
    terms = []
    for _ in range(3):
        moments = torch.stack([real, fake, real * fake, real * real + fake * fake]).flatten(0, 1)
        x, y, product, squares = avg_pool2d(avg_pool2d(moments, 2), 3, 1).chunk(4)
        terms.append(((2 * (product - x * y) + _FLAT) / (squares - x * x - y * y + _FLAT)).mean())
        real, fake = avg_pool2d(real, 2), avg_pool2d(fake, 2)
    return 1 - torch.stack(terms).mean()
