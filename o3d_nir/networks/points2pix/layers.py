"""What the generator and the discriminator are built from."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from o3d_nir.networks.points2pix.design import Norm


class InstanceNorm(nn.BatchNorm2d):
    """Batch normalisation of each picture alone. torch's own would copy the batch to channels-first."""

    def __init__(self, width: int) -> None:
        super().__init__(width, track_running_stats=False)

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.cat(list(map(super().forward, pictures.split(1))))


def block(convolution: nn.Conv2d | nn.ConvTranspose2d, norm: Norm, slope: float) -> nn.Sequential:
    """A convolution, its normalisation, and a ReLU that leaks by `slope`."""
    layers: list[nn.Module] = [initialized(convolution)]
    if norm == "spectral":
        spectral_norm(convolution)
    elif norm != "none":
        convolution.bias = None
        width = convolution.out_channels
        layers.append(nn.BatchNorm2d(width) if norm == "batch" else InstanceNorm(width))
    return nn.Sequential(*layers, nn.LeakyReLU(slope, True) if slope else nn.ReLU(True))


def initialized(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    """With pix2pix's initial weights."""
    nn.init.normal_(convolution.weight, std=0.02)
    if convolution.bias is not None:
        nn.init.zeros_(convolution.bias)
    return convolution
