"""The generator's three conditions (section 3.1), from a cropped object."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from o3d_nir.cloud import Array
from o3d_nir.points2pix.lens import Lens
from o3d_nir.points2pix.networks.design import Design
from o3d_nir.points2pix.networks.gan import ConditionalGAN, Conditions
from o3d_nir.points2pix.subjects import Subject
from o3d_nir.rendering import rasterize
from o3d_nir.rendering.raster import ONE_PIXEL

_FAINTEST = 1 / 255  # so that no point looks like an empty pixel


def sampled_points(points: Array, count: int, rng: np.random.Generator) -> Array:
    """c1: (count, 3) float32 in the unit sphere. Points repeat only if there are too few."""
    centred = points - points.mean(0)
    scaled = centred / max(np.linalg.norm(centred, axis=1).max(), 1e-9)
    return scaled[np.resize(rng.permutation(len(points)), count)].astype(np.float32)


def projection(subject: Subject, design: Design, lens: Lens) -> Tensor:
    """c2, by Eq. 7 and 8: (side, side, 3) float32, with radial depth in green and reflectance in blue."""
    own, points = design.projection, subject.points
    camera = lens.camera(subject.camera)
    radius = np.clip(camera.intrinsics[1, 1] * math.radians(own.point_radius), ONE_PIXEL, lens.side / 16)
    shown = rasterize(points, camera, float(radius), own.backend, own.min_depth, own.max_depth)
    depth = np.linalg.norm(points, axis=1)
    green = (
        0.5 + (depth - depth.mean()) / (2 * own.relative_depth)
        if own.relative_depth
        else depth / own.max_depth
    )
    colors = np.zeros((len(points) + 1, 3), np.float32)  # an empty pixel's -1 takes the last row
    colors[:-1, 1] = green.clip(_FAINTEST, 1)
    if own.reflectance:
        colors[:-1, 2] = subject.reflectance
    if own.height:
        colors[:-1, 0] = ((points[:, 1].max() - points[:, 1]) / own.height).clip(0, 1)
    return torch.from_numpy(colors.take(shown, axis=0))


def border(picture: Array, design: Design, lens: Lens) -> Tensor:
    """c3: (side, side, 3) float32. The inside is blacked out before it could be resampled into the border."""
    frame = picture.copy()
    frame[design.border : -design.border, design.border : -design.border] = 0
    return lens.inward(frame)


def overlaid(projected: Tensor, frame: Tensor) -> Tensor:
    """c2 drawn over c3."""
    return torch.where(projected[:, :, 1:2] > 0, projected, frame)


def conditions(
    subject: Subject, design: Design, lens: Lens, rng: np.random.Generator, projected: Subject | None = None
) -> Conditions:
    """One example, with no batch axis. `projected` stands in for the subject in c2 alone, as in Fig. 7."""
    parts = projection(projected or subject, design, lens), border(subject.picture, design, lens)
    points = torch.from_numpy(sampled_points(subject.points, design.num_points, rng))
    return Conditions(points, overlaid(*parts) if design.overlay else torch.cat(parts, 2))


def bare(subject: Subject, design: Design) -> Array:
    """c2 over c3, as a (size, size, 3) uint8 picture."""
    lens = Lens.plain(design.size, design.size)
    return lens.outward(overlaid(projection(subject, design, lens), border(subject.picture, design, lens)))


def generate(
    network: ConditionalGAN, subject: Subject, seed: int = 0, projected: Subject | None = None
) -> Array:
    """A (size, size, 3) uint8 picture of a cropped object. `seed` draws c1 and the dropout."""
    lens, device = Lens.of(projected or subject, network.design), next(network.parameters()).device
    given = conditions(subject, network.design, lens, np.random.default_rng(seed), projected)
    was_training = network.training
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        (result,) = network.eval()(default_collate([given]).to(device))
    network.train(was_training)
    return as_picture(result, lens, subject.picture, network.design)


def as_picture(result: Tensor, lens: Lens, background: Array, design: Design) -> Array:
    """One of the generator's outputs as a (size, size, 3) uint8 picture."""
    picture = lens.outward((result.detach().cpu() + 1) / 2)
    if not design.keep_border or design.variant == "pointnet":
        return picture
    inset = np.minimum(np.arange(design.size), np.arange(design.size)[::-1])
    given = (2 - 2 * np.minimum.outer(inset, inset) / design.border).clip(0, 1)[:, :, None]
    return np.rint(given * background + (1 - given) * picture).astype(np.uint8)
