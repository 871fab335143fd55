"""The five ways in which codecs are compared."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Task:
    """`options` are what our encoder is always given, and `dial` is the option that takes the quality.

    `metrics` are the PSNRs that get a BD-rate, the plotted one first. An exact task has neither.
    """

    name: str
    title: str
    color: bool
    options: Mapping[str, Any]
    dial: str | None = None
    metrics: tuple[str, ...] = ()

    def rate(self, size: int, geometry_size: int | None, points: int) -> float:
        """The bits per input point that this task counts, given a file's bytes and its geometry's."""
        if geometry_size is not None and self is LOSSY_GEOMETRY:
            size = geometry_size
        elif geometry_size is not None and self is LOSSY_COLOR:
            size -= geometry_size
        return 8 * size / points


METRICS = {"d1_psnr": "D1", "d2_psnr": "D2", "y_psnr": "Y", "cb_psnr": "Cb", "cr_psnr": "Cr"}
_GEOMETRY, _COLOR = ("d1_psnr", "d2_psnr"), ("y_psnr", "cb_psnr", "cr_psnr")

EXACT_GEOMETRY = Task(
    "lossless-geometry", "Exact geometry", False, {"geometry_only": True, "any_order": True}
)
EXACT = Task("lossless", "Exact geometry and colour", True, {"any_order": True})
LOSSY_GEOMETRY = Task(
    "lossy-geometry", "Lossy geometry", False, {"geometry_only": True}, "geometry_quality", _GEOMETRY
)
LOSSY_COLOR = Task("lossy-colour", "Lossy colour on exact geometry", True, {}, "color_quality", _COLOR)
JOINT = Task("joint", "Lossy geometry and colour", True, {}, "quality", _COLOR)

TASKS = {task.name: task for task in (EXACT_GEOMETRY, EXACT, LOSSY_GEOMETRY, LOSSY_COLOR, JOINT)}
