"""Training examples: a fresh crop of an object each time it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.utils.data import Dataset

from o3d_nir.cloud import Array
from o3d_nir.points2pix.conditions import conditions
from o3d_nir.points2pix.lens import Lens
from o3d_nir.points2pix.networks.design import Design
from o3d_nir.points2pix.networks.gan import Batch
from o3d_nir.points2pix.settings import Augmentation, Framing
from o3d_nir.points2pix.subjects import Subject, crop, mirrored

_BOX_MARGIN = 0.08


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
        chance = rng.random(3)
        view = crop(self.subjects[key[1]], self.framing, self.design.size, chance)
        if rng.random() < most.transplant:
            # The other object is framed alike, so that this one covers it.
            other = self.subjects[int(rng.integers(len(self.subjects)))]
            view = _transplanted(view, crop(other, self.framing, self.design.size, chance).picture)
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
        lens = Lens.of(view, self.design, most.slip * rng.uniform(-1, 1, (2, 2)))
        return example(view, self.design, lens, rng)


def example(view: Subject, design: Design, lens: Lens, rng: np.random.Generator) -> Batch:
    """A cropped object's conditions and target, with no batch axis."""
    box = torch.tensor(lens.box(_widened(view.box)) * 2 / lens.side - 1, dtype=torch.float32)
    return Batch(conditions(view, design, lens, rng), lens.inward(view.picture) * 2 - 1, box)


def _widened(box: Array) -> Array:
    return box + _BOX_MARGIN * (box[2:] - box[:2]).max() * np.array([-1, -1, 1, 1])


def _transplanted(view: Subject, scene: Array) -> Subject:
    """The object's box, faded into another crop."""
    box, places = view.box.reshape(2, 2, 1), np.arange(len(scene)) + 0.5
    fade = _BOX_MARGIN * (box[1] - box[0]).max()
    ramps = (np.minimum(places - box[0], box[1] - places) / fade + 1).clip(0, 1)
    across, down = np.rint(16 * ramps).astype(np.uint16)
    own = np.outer(down, across.repeat(3)).reshape(scene.shape)  # in 256ths
    return replace(view, picture=((own * view.picture + (256 - own) * scene) >> 8).astype(np.uint8))


def _relit(picture: Array, most: float, rng: np.random.Generator) -> Array:
    """With another exposure and tone curve. Hues stay, so that tail lights stay red."""
    gain, gamma = 1 + most * rng.uniform(-1, 1, 2)
    curve = (255 * gain * np.linspace(0, 1, 256) ** gamma).clip(0, 255)
    return np.rint(curve).astype(np.uint8).take(picture)
