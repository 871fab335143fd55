"""torch's convolutions, with a faster way through the U-Net's innermost levels on a CPU.

There a few pixels meet millions of weights, and torch spends most of its time casting and reordering the
weights. A float32 matrix product reads them as they lie, channels last.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import fold, linear, unfold
from torch.nn.utils.parametrizations import spectral_norm

from o3d_nir.points2pix.networks.design import Norm

_FEW_PIXELS, _MANY_WEIGHTS = 64, 1 << 20


class Down(nn.Conv2d):
    """Halves each side."""

    def __init__(self, width: int, out: int) -> None:
        super().__init__(width, out, 4, 2, 1)

    def forward(self, pictures: Tensor) -> Tensor:
        count, width, side, _ = pictures.shape
        if not _weights_dominate(self.weight, count * side**2 // 4):
            return super().forward(pictures)
        with torch.autocast("cpu", enabled=False):
            patches = unfold(pictures.float(), 4, padding=1, stride=2).view(count, width, 16, -1)
            rows = linear(patches.permute(0, 3, 2, 1).flatten(2), _matrix(self.weight), self.bias)
        return rows.view(count, side // 2, side // 2, -1).permute(0, 3, 1, 2)


class Up(nn.ConvTranspose2d):
    """Doubles each side, with a `kernel` of 2 or 4."""

    def __init__(self, width: int, out: int, kernel: int) -> None:
        super().__init__(width, out, kernel, 2, kernel // 2 - 1)

    def forward(self, pictures: Tensor) -> Tensor:  # type: ignore[override]
        count, width, side, _ = pictures.shape
        if not _weights_dominate(self.weight, count * side**2):
            return super().forward(pictures)
        kernel = self.kernel_size[0]
        with torch.autocast("cpu", enabled=False):
            rows = pictures.float().permute(0, 2, 3, 1).reshape(-1, width) @ _matrix(self.weight)
            patches = rows.view(count, side**2, kernel**2, -1).permute(0, 3, 2, 1).flatten(1, 2)
            summed = fold(patches, 2 * side, kernel, padding=kernel // 2 - 1, stride=2)
        return summed if self.bias is None else summed + self.bias[:, None, None]


def _weights_dominate(weight: Tensor, pixels: int) -> bool:
    return weight.is_cpu and pixels <= _FEW_PIXELS and weight.numel() >= _MANY_WEIGHTS


def _matrix(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1).flatten(1)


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
