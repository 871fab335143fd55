"""The five-layer PatchGAN of section 3.2."""

import torch
from torch import Tensor, nn

from o3d_nir.networks.points2pix.design import Design
from o3d_nir.networks.points2pix.layers import block, initialized


class PatchGAN(nn.Module):
    """Each logit judges a patch of 70x70 pixels."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        own = design.discriminator
        first, second, third, fourth = own.widths
        self.conditional = own.conditional
        self.layers = nn.ModuleList(
            [
                block(nn.Conv2d(3 + design.channels * own.conditional, first, 4, 2, 1), "none", 0.2),
                block(nn.Conv2d(first, second, 4, 2, 1), own.norm, 0.2),
                block(nn.Conv2d(second, third, 4, 2, 1), own.norm, 0.2),
                block(nn.Conv2d(third, fourth, 4, 1, 1), own.norm, 0.2),
                initialized(nn.Conv2d(fourth, 1, 4, 1, 1)),
            ]
        )

    def forward(self, image: Tensor, *pictures: Tensor) -> list[list[Tensor]]:
        """For each batch of pictures, every layer's output. The last is the logits.

        Real and generated pictures come in one call, as DistributedDataParallel needs, but pass apart, so
        that batch normalisation does not mix them.
        """
        judged = []
        for picture in pictures:
            outputs = [torch.cat([image, picture], 1) if self.conditional else picture]
            for layer in self.layers:
                outputs.append(layer(outputs[-1]))
            judged.append(outputs[1:])
        return judged
