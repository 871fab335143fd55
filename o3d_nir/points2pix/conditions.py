"""The generator's three conditions (section 3.1), from a cropped object."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from o3d_nir.cloud import Array
from o3d_nir.networks.points2pix.design import Design
from o3d_nir.networks.points2pix.gan import ConditionalGAN, Conditions
from o3d_nir.points2pix.subjects import Subject, resized
from o3d_nir.rendering import rasterize
from o3d_nir.rendering.raster import ONE_PIXEL

_FAINTEST = 1 / 255  # so that no point looks like an empty pixel


def sampled_points(points: Array, count: int, rng: np.random.Generator) -> Array:
    """c1: (count, 3) float32 in the unit sphere. Points repeat only if there are too few."""
    centred = points - points.mean(0)
    scaled = centred / max(np.linalg.norm(centred, axis=1).max(), 1e-9)
    return scaled[np.resize(rng.permutation(len(points)), count)].astype(np.float32)


def projection(subject: Subject, design: Design, side: int) -> Array:
    """c2, by Eq. 7 and 8: (side, side, 3) float32, with radial depth in green and reflectance in blue."""
    own, points = design.projection, subject.points
    camera = subject.camera.window(0, 0, design.size, side)
    radius = np.clip(camera.intrinsics[1, 1] * math.radians(own.point_radius), ONE_PIXEL, side / 16)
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
    return colors.take(shown, axis=0)


def border(picture: Array, design: Design, side: int) -> Array:
    """c3: (side, side, 3) float32. The inside is blacked out before it could be resampled into the border."""
    frame = picture.copy()
    frame[design.border : -design.border, design.border : -design.border] = 0
    return resized(frame, side) / np.float32(255)


def overlaid(projected: Array, frame: Array) -> Array:
    """c2 drawn over c3."""
    return np.where(projected[:, :, 1:2] > 0, projected, frame)


def conditions(
    subject: Subject, design: Design, rng: np.random.Generator, projected: Subject | None = None
) -> Conditions:
    """One example, with no batch axis. `projected` stands in for the subject in c2 alone, as in Fig. 7."""
    side = design.resolution
    parts = projection(projected or subject, design, side), border(subject.picture, design, side)
    image = overlaid(*parts) if design.overlay else np.concatenate(parts, 2)
    points = sampled_points(subject.points, design.num_points, rng)
    return Conditions(torch.from_numpy(points), torch.from_numpy(image).permute(2, 0, 1))


def bare(subject: Subject, design: Design) -> Array:
    """c2 over c3, as a (size, size, 3) uint8 picture."""
    parts = projection(subject, design, design.size), border(subject.picture, design, design.size)
    return np.rint(overlaid(*parts) * 255).astype(np.uint8)


def generate(
    network: ConditionalGAN, subject: Subject, seed: int = 0, projected: Subject | None = None
) -> Array:
    """A (size, size, 3) uint8 picture of a cropped object. `seed` draws c1 and the dropout."""
    batch = default_collate([conditions(subject, network.design, np.random.default_rng(seed), projected)])
    device = next(network.parameters()).device
    was_training = network.training
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        results = network.eval()(Conditions(*(part.to(device) for part in batch)))
    network.train(was_training)
    return as_pictures(results, network.design.size)[0]


def as_pictures(results: Tensor, size: int) -> Sequence[Array]:
    """The generator's output as (size, size, 3) uint8 pictures."""
    levels = ((results.detach() + 1) * 127.5).round().to("cpu", torch.uint8)
    return [resized(picture.permute(1, 2, 0).contiguous().numpy(), size) for picture in levels]
