"""What lets a loss dwell on the object. Boxes are (batch, 4): left, top, right, bottom, from -1 to 1."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


def inside(boxes: Tensor, side: int) -> Tensor:
    """(batch, side, side): whether each pixel's centre lies in the box."""
    centres = _centres(side, boxes) * 2 - 1
    across, down = ((boxes[:, :2, None] < centres) & (centres < boxes[:, 2:, None])).unbind(1)
    return down[:, :, None] & across[:, None, :]


def close_ups(pictures: Tensor, boxes: Tensor, shape: tuple[int, int]) -> Tensor:
    """Each picture's box, resampled to a height and a width."""
    left, top, right, bottom = boxes[:, :, None, None].unbind(1)
    down, across = (
        top.lerp(bottom, _centres(shape[0], boxes)[:, None]),
        left.lerp(right, _centres(shape[1], boxes)),
    )
    grid = torch.stack(torch.broadcast_tensors(across, down), 3)
    return grid_sample(pictures, grid, padding_mode="border", align_corners=False)


def _centres(count: int, like: Tensor) -> Tensor:
    return (torch.arange(count, device=like.device) + 0.5) / count
