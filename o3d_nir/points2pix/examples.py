"""Training examples: a fresh crop of an object each time it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.utils.data import Dataset

from o3d_nir.cloud import Array
from o3d_nir.networks.points2pix.design import Design
from o3d_nir.networks.points2pix.gan import Batch
from o3d_nir.points2pix.conditions import conditions
from o3d_nir.points2pix.settings import Augmentation, Framing
from o3d_nir.points2pix.subjects import Subject, crop, mirrored, resized

_BOX_MARGIN = 0.05


@dataclass(frozen=True)
class Examples(Dataset[Batch]):
    """Indexed by epoch and object, which with `seed` decide the example, whichever process makes it."""

    subjects: Sequence[Subject]
    design: Design
    framing: Framing
    augmentation: Augmentation
    seed: int

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        rng, most = np.random.default_rng([self.seed, *key]), self.augmentation
        squeeze = (1 + most.stretch) ** rng.uniform(-1, 1)
        view = crop(self.subjects[key[1]], self.framing, self.design.size, rng, squeeze)
        if most.flip and rng.random() < 0.5:
            view = mirrored(view)
        kept = rng.random(len(view.points)) >= rng.uniform(0, most.thinning)
        kept[0] = True
        gain = 1 + most.reflectance * rng.uniform(-1, 1)
        view = replace(
            view,
            picture=_relit(view.picture, most.color, rng) if most.color else view.picture,
            points=view.points[kept],
            reflectance=(view.reflectance[kept] * gain).clip(0, 1),
        )
        return example(view, self.design, rng)


def example(view: Subject, design: Design, rng: np.random.Generator) -> Batch:
    """A cropped object's conditions and target, with no batch axis."""
    side = design.resolution
    target = torch.from_numpy(resized(view.picture, side)).permute(2, 0, 1) / 127.5 - 1
    box = view.box * side / design.size
    margin = _BOX_MARGIN * (box[2:] - box[:2]).max() * np.array([-1, -1, 1, 1])
    left, top, right, bottom = np.rint(box + margin).clip(0).astype(int)
    inside = torch.zeros(1, side, side, dtype=torch.bool)
    inside[:, top:bottom, left:right] = True
    return Batch(conditions(view, design, rng), target, inside)


def _relit(picture: Array, most: float, rng: np.random.Generator) -> Array:
    """With another exposure and tone curve. Hues stay, so that tail lights stay red."""
    gain, gamma = 1 + most * rng.uniform(-1, 1, 2)
    curve = (255 * gain * np.linspace(0, 1, 256) ** gamma).clip(0, 255)
    return np.rint(curve).astype(np.uint8).take(picture)
