"""The generator of Fig. 1, and its two variants of Fig. 6."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from o3d_nir.points2pix.networks.convolutions import Down, Up, block, initialized
from o3d_nir.points2pix.networks.design import Design
from o3d_nir.points2pix.networks.pointnet import PointNet

_NOISY_LEVELS = 3


class Generator(nn.Module):
    """A U-Net over c2 and c3, whose innermost feature is joined by PointNet's of c1."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        own = design.generator
        widths, inner = own.widths, len(own.widths) - 1
        self.dropout = own.dropout
        self.pointnet = None if design.variant == "unet" else PointNet(own.pointnet)
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        if design.variant != "pointnet":
            for level, pair in enumerate(zip((design.channels, *widths), widths, strict=False)):
                self.down.append(block(Down(*pair), own.norm if 0 < level < inner else "none", 0.2))
        width = (widths[inner] if self.down else 0) + (own.pointnet[-1] if self.pointnet else 0)
        for level in reversed(range(inner)):
            out = widths[level]
            # From a single pixel, only the middle of a 4x4 kernel would be used.
            layers = block(Up(width, out, 2 if level == inner - 1 else 4), own.norm, 0)
            if level < own.refined:
                layers += block(nn.Conv2d(out, out, 3, 1, 1), own.norm, 0)
            self.up.append(layers)
            width = 2 * out if self.down else out
        self.paint = initialized(nn.ConvTranspose2d(width, 3, 4, 2, 1))

    def forward(self, points: Tensor, image: Tensor) -> Tensor:
        """(batch, side, side, 3) in -1 to 1. Dropout is the noise z, so it acts outside training too."""
        skips, image = [], image.permute(0, 3, 1, 2)
        for layer in self.down:
            image = layer(image)
            skips.append(image)
        joined = [skips.pop()] if skips else []
        if self.pointnet:
            joined.append(self.pointnet(points)[:, :, None, None])
        features = torch.cat(joined, 1)
        for level, layer in enumerate(self.up):
            features = layer(features).contiguous(memory_format=torch.channels_last)
            if level < _NOISY_LEVELS:
                features = functional.dropout(features, self.dropout)
            if skips:
                features = torch.cat([features, skips.pop()], 1)
        # This is tanh, which torch computes several times more slowly on a CPU.
        return 2 * (2 * self.paint(features).permute(0, 2, 3, 1).float()).sigmoid() - 1
