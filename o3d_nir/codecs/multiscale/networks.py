"""The torch twins of the splitting and filtering kernels. All colours are in quantiser steps."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from o3d_nir.codecs.correctable import Correctable
from o3d_nir.codecs.multiscale import filtering, occupancy, splitting, upsampling
from o3d_nir.codecs.multiscale.splitting import CARRY, SHIFT, WIDEN
from o3d_nir.entropy.logistic import LOG_SCALES

_ERROR_PER_BIT = 0.11
"""The squared error, in steps, that one bit is worth."""


class ColorNetwork(Correctable):
    """Predicts a pair's difference and the distribution of its quantised residual."""

    role = splitting.LOSSY_ROLE

    def data_loss(self, results: Tensor, targets: Tensor) -> Tensor:
        coded = targets[:, 3:6]
        residual = _unpredicted(results, targets) - _linked(results[:, CARRY : CARRY + 3], coded)
        # A small miss is left as error, which is quadratic. A large one is coded, which is logarithmic.
        miss = torch.log1p(residual**2 * 4) / (4 * _ERROR_PER_BIT)
        return (miss + _bits(results, coded)).sum(1).mean()


class ExactColorNetwork(Correctable):
    """The same with a step of 1, where all of the cost is bits."""

    role = splitting.EXACT_ROLE

    def data_loss(self, results: Tensor, targets: Tensor) -> Tensor:
        luma, first, second = _unpredicted(results, targets).unbind(1)
        carry = results[:, CARRY : CARRY + 3]
        first = first - carry[:, 0] * luma
        second = second - carry[:, 1] * luma - carry[:, 2] * first
        return _bits(results, torch.stack([luma, first, second], 1)).sum(1).mean()


class FilterNetwork(Correctable):
    """Predicts a node's remaining error."""

    role = filtering.ROLE

    def data_loss(self, results: Tensor, targets: Tensor) -> Tensor:
        error = targets[:, :3] - _blend(results, targets, filtering.SLOTS) - results[:, :3] / 4
        return (error**2).sum(1).mean() / _ERROR_PER_BIT


def _blend(results: Tensor, targets: Tensor, slots: int) -> Tensor:
    """(batch, 3), as `kernels.neighbours.blend`."""
    differences = targets[:, -3 * slots :].unflatten(1, (3, slots))
    luma, chroma = results[:, -2 * slots :].unflatten(1, (slots, 2)).unbind(2)
    return (differences * torch.stack([luma, chroma, chroma], 1)).sum(2) / 4


def _unpredicted(results: Tensor, targets: Tensor) -> Tensor:
    return targets[:, :3] - _blend(results, targets, splitting.SLOTS) - results[:, SHIFT : SHIFT + 3]


def _linked(links: Tensor, values: Tensor) -> Tensor:
    """(batch, 3): what each channel takes from the `values` of the channels before it."""
    terms = links * torch.cat([values[:, :1], values[:, :2]], 1)
    return F.pad(torch.stack([terms[:, 0], terms[:, 1] + terms[:, 2]], 1), (1, 0))


def _bits(results: Tensor, residual: Tensor) -> Tensor:
    """(batch, 3): the cost of the unit bin about `residual` under the mixture of two logistics."""
    size = residual.abs()
    widen = _linked(results[:, WIDEN : WIDEN + 3], torch.log2(1 + size.detach()) / 2)
    log_scales = results[:, splitting.FIRST_SCALE : splitting.SHARE].unflatten(1, (2, 3)) + widen[:, None]
    slopes = torch.exp2(-log_scales.clamp(*LOG_SCALES))
    masses = torch.sigmoid((0.5 - size[:, None]) * slopes) - torch.sigmoid((-0.5 - size[:, None]) * slopes)
    share = torch.sigmoid(results[:, splitting.SHARE : splitting.SHARE + 3])
    return torch.log(torch.lerp(masses[:, 1], masses[:, 0], share) + 1e-12) / -math.log(2)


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
