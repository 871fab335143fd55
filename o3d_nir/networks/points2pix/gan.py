"""Both networks, with the losses of Eq. 9 and 10."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, softplus
from torch.optim import Adam

from o3d_nir.networks.points2pix.design import Design, Positive, Share
from o3d_nir.networks.points2pix.discriminator import PatchGAN
from o3d_nir.networks.points2pix.generator import Generator


class Conditions(NamedTuple):
    """All that the generator gets: c1 as (batch, n, 3), and c2 with c3 as (batch, 3 or 6, side, side)."""

    points: Tensor
    image: Tensor


class Batch(NamedTuple):
    """`target` is (batch, 3, side, side) in -1 to 1. `inside` has one channel, true in the object's box."""

    conditions: Conditions
    target: Tensor
    inside: Tensor


@dataclass(frozen=True)
class Optimizer:
    """Adam's settings. The rate falls in a line to zero over the last `decay` of the steps."""

    lr: Positive = 2e-4
    discriminator_lr: Positive | None = None
    betas: tuple[Share, Share] = (0.5, 0.999)
    decay: Share = 0.0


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

    def get_loss(self, results: Tensor, batch: Batch, real: Sequence[Tensor] = ()) -> dict[str, Tensor]:
        """The weighted terms of Eq. 10. `real` is the discriminator's view of the target, if it is at hand.

        The generator maximises log D in place of minimising log(1 - D), whose gradient vanishes early on.
        """
        design, image = self.design, batch.conditions.image
        (fake,) = self.discriminator(image, results)
        weights = torch.where(batch.inside, 1.0, design.background_weight)
        losses = {
            "adversarial": softplus(-fake[-1].float()).mean(),
            "l1": design.lambda_l1 * ((results - batch.target).abs() * weights).mean(),
        }
        if design.lambda_features:  # pix2pixHD's feature matching, which the paper lacks
            real = real or self.discriminator(image, batch.target)[0]
            gaps = [
                l1_loss(ours, theirs.detach()) for ours, theirs in zip(fake[1:-1], real[1:-1], strict=True)
            ]
            losses["features"] = design.lambda_features * torch.stack(gaps).mean()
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
