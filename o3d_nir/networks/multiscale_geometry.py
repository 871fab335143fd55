"""The torch twins of the occupancy and upsampling kernels."""

import math

from torch import Tensor
from torch.nn import functional as F

from o3d_nir.bitstream.multiscale import occupancy, upsampling
from o3d_nir.networks.multiscale import Correctable


class GeometryNetwork(Correctable):
    """Predicts one decision of the octree."""

    role = occupancy.ROLE

    def data_loss(self, results: Tensor, targets: Tensor) -> Tensor:
        occupied, weight, lean = targets.unbind(1)
        return F.binary_cross_entropy_with_logits(results[:, 0] + lean, occupied, weight) / math.log(2)


class UpsamplingNetwork(Correctable):
    """Predicts the voxels of one cell. Its loss is the mean cross-entropy of a voxel."""

    role = upsampling.ROLE

    def head(self, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        # A whole pitch uses few of the places, and a CPU should not pay for the rest.
        places = targets[:, ::2].long()
        if not features.is_cuda:
            used = places.ravel().bincount(minlength=len(bias)) > 0
            weight, bias, places = weight[used], bias[used], (used.cumsum(0) - 1)[places]
        return F.linear(features, weight, bias).gather(1, places)

    def data_loss(self, results: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(results, targets[:, 1::2]) / math.log(2)
