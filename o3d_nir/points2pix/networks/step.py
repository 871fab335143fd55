"""One training step, as in Fig. 2."""

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from o3d_nir.fitting.loop import has_bfloat16
from o3d_nir.points2pix.networks.gan import Batch, ConditionalGAN, Optimizer, discriminator_loss


class Trainer:
    """Trains `network` in place. In a process group, the gradients are averaged over the processes."""

    def __init__(
        self, network: ConditionalGAN, settings: Optimizer, device: torch.device, mixed_precision: bool
    ) -> None:
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.settings, self.device = settings, device
        self.halved = mixed_precision and has_bfloat16(device)
        self.optimizers = network.get_optimizer(settings)
        self.generator, self.discriminator = _shared(network.generator), _shared(network.discriminator)

    def step(self, batch: Batch, done: int, steps: int) -> dict[str, Tensor]:
        """Take the step that follows `done` others, of `steps` in all. Returns its losses."""
        batch = Batch(batch.conditions.to(self.device), *(part.to(self.device) for part in batch[1:]))
        self._set_rates(1 - done / steps)
        network, (for_generator, for_discriminator) = self.network, self.optimizers
        with self._precision():
            pictures = self.generator(*batch.conditions)
        adversarial, judging = done >= self.settings.head_start * steps, {}
        if adversarial:
            with self._precision():
                real, fake = network.judged(batch.target, batch), network.judged(pictures.detach(), batch)
                judging["discriminator"] = discriminator_loss(*self.discriminator(real, fake))
            _descend(for_discriminator, judging["discriminator"])

        network.discriminator.requires_grad_(False)
        with self._precision():
            losses = network.get_loss(pictures, batch, adversarial)
        _descend(for_generator, torch.stack(list(losses.values())).sum())
        network.discriminator.requires_grad_(True)

        self._average(done)
        return {name: loss.detach() for name, loss in (losses | judging).items()}

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.halved)

    def _set_rates(self, left: float) -> None:
        share = left / self.settings.decay if left < self.settings.decay else 1
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * share

    @torch.no_grad()
    def _average(self, done: int) -> None:
        if self.network.averaged:
            # The memory starts short, or a brief run would mostly keep its initial weights.
            memory = min(self.network.design.average, done / (done + 10))
            old, new = (
                [tensor for tensor in (*part.parameters(), *part.buffers()) if tensor.is_floating_point()]
                for part in (self.network.averaged, self.network.generator)
            )
            torch._foreach_lerp_(old, new, 1 - memory)


def _shared(module: nn.Module) -> nn.Module:
    return (
        DistributedDataParallel(module, broadcast_buffers=False) if distributed.is_initialized() else module
    )


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
