"""Adam for the fitting loop, through torch's functional form.

Making a `torch.optim.Optimizer` imports torch's compiler, which takes about as long as importing torch.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import nn
from torch.optim.adam import adam

BETA1 = 0.9


@dataclass(frozen=True)
class AdamSettings:
    """`share` gives the share of the peak learning rate to use after so many steps.

    A `decoupled` weight decay makes it AdamW.
    """

    share: Callable[[int], float]
    beta2: float
    epsilon: float = 1e-8
    weight_decay: float = 0
    decoupled: bool = False


class Adam:
    """`means` and `squares` are the moments of each parameter's gradient, and `counts` its steps so far."""

    def __init__(self, parameters: Iterable[nn.Parameter], settings: AdamSettings) -> None:
        self.parameters, self.settings = list(parameters), settings
        self.means = [torch.zeros_like(tensor) for tensor in self.parameters]
        self.squares = [torch.zeros_like(tensor) for tensor in self.parameters]
        self.counts = [tensor.new_zeros(()) for tensor in self.parameters]
        # A CUDA graph would keep a number for ever, but reads a tensor anew at each step.
        first = self.parameters[0]
        self.rate = first.new_zeros((), dtype=torch.float32 if first.is_cuda else torch.float64)

    def step(self) -> None:
        """Use up the parameters' gradients, at the learning rate that `rate` holds."""
        settings, on_gpu = self.settings, self.rate.is_cuda
        with torch.no_grad():
            adam(
                list(self.parameters),
                [tensor.grad for tensor in self.parameters],  # type: ignore[misc]
                self.means,
                self.squares,
                [],
                self.counts,
                capturable=on_gpu,
                fused=True,
                decoupled_weight_decay=settings.decoupled,
                amsgrad=False,
                beta1=BETA1,
                beta2=settings.beta2,
                lr=self.rate if on_gpu else self.rate.item(),
                weight_decay=settings.weight_decay,
                eps=settings.epsilon,
                maximize=False,
            )
        for tensor in self.parameters:
            tensor.grad = None
