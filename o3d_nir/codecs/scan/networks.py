"""The torch twin of the scan coder's network, which is fitted to one series."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from o3d_nir.codecs.correctable import RatePenalised
from o3d_nir.codecs.scan.prediction import ANCHORS, BLENDS, LEVEL, RESIDUAL, SCALES, SHARES, TERMS
from o3d_nir.codecs.scan.series import shapes
from o3d_nir.entropy.mixing import LOG_SCALES
from o3d_nir.entropy.weights import Weights

_FIRST_SCALES = (-0.5, 0.8, 0.0, 0.0, 0.0, 0.0)
_FIRST_SHARES = (0.0, -0.7, -2.0, -2.0, -2.0, -2.0)


class ScanNetwork(RatePenalised):
    """Predicts the distribution of a row's residual, as `prediction` uses it."""

    def __init__(
        self, hidden: Sequence[int], samples: float, divisor: int, seed: int, prior: Weights | None = None
    ) -> None:
        if prior:
            start = [torch.tensor(level / prior.divisor, dtype=torch.float32) for level in prior.levels]
            super().__init__(start, samples, divisor)
            return
        super().__init__([torch.zeros(shape) for shape in shapes(hidden)], samples, divisor)
        generator = torch.Generator().manual_seed(seed)
        *layers, _, bias = self.unflatten(self.change.data)
        for weight in layers[::2]:
            weight.normal_(0, math.sqrt(1 / weight.shape[1]), generator=generator)
        bias[:BLENDS] = torch.tensor(_FIRST_SCALES + _FIRST_SHARES)

    def data_loss(self, results: Tensor, targets: Tensor) -> Tensor:
        blends = (results[:, BLENDS:].unflatten(1, (2, TERMS)) * targets[:, None, :TERMS]).sum(2) / 4
        moves = torch.cat([blends[:, :1], blends[:, 1:].expand(-1, SHARES - 1)], 1)
        misses = (targets[:, RESIDUAL, None] - targets[:, ANCHORS:LEVEL] - moves).abs()
        slopes = torch.exp2(-(targets[:, LEVEL, None] + 2 * results[:, SCALES:SHARES]).clamp(*LOG_SCALES))
        # The mass of a unit bin, in a form that neither a wide logistic nor a far miss rounds to zero.
        masses = F.logsigmoid((0.5 - misses) * slopes) + F.logsigmoid((0.5 + misses) * slopes)
        masses = masses + torch.log(-torch.expm1(-slopes))
        shares = F.log_softmax(results[:, SHARES:BLENDS] * math.log(4), 1)
        # Beyond all components the coder's counts take over, so a wild miss has a bounded cost.
        floor = -math.log(2) * (10 + 1.5 * torch.log2(1 + targets[:, RESIDUAL, None].abs()))
        return torch.logsumexp(torch.cat([masses + shares, floor], 1), 1).mean() / -math.log(2)
