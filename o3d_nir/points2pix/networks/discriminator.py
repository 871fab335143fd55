"""The five-layer PatchGAN of section 3.2."""

from torch import Tensor, nn

from o3d_nir.points2pix.networks.convolutions import block
from o3d_nir.points2pix.networks.design import Design, Norm


class PatchGAN(nn.Module):
    """Each logit judges a patch of 70x70 pixels."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        own = design.discriminator
        first, second, third, fourth = own.widths
        outer: Norm = "spectral" if own.norm == "spectral" else "none"
        self.layers = nn.Sequential(
            block(nn.Conv2d(3 + design.channels * own.conditional, first, 4, 2, 1), outer, 0.2),
            block(nn.Conv2d(first, second, 4, 2, 1), own.norm, 0.2),
            block(nn.Conv2d(second, third, 4, 2, 1), own.norm, 0.2),
            block(nn.Conv2d(third, fourth, 4, 1, 1), own.norm, 0.2),
            block(nn.Conv2d(fourth, 1, 4, 1, 1), outer, 0)[0],
        )

    def forward(self, *batches: Tensor) -> list[Tensor]:
        """The logits of each batch of pictures.

        Real and generated pictures come in one call, as DistributedDataParallel needs, but pass apart, so
        that batch normalisation does not mix them.
        """
        return [self.layers(batch) for batch in batches]
