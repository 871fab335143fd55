"""The quality of a tiled cloud, merged from each tile's error against its own rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from o3d_nir.bitstream.container import Loss
from o3d_nir.cloud import AXES, Cloud
from o3d_nir.encoder.summary import DISTORTIONS
from o3d_nir.metrics import Comparison, compare, default_peak, main_body

_COLOR_FIGURES = ("y_psnr", "cb_psnr", "cr_psnr")


@dataclass(frozen=True)
class Measured:
    """One tile against its own rows, at a peak of 1. The `outline` is enough of them to tell the peak."""

    comparison: Comparison
    outline: Cloud

    @classmethod
    def of(cls, original: Cloud, decoded: Cloud, losses: Loss) -> Self:
        body = main_body(original)
        ends = [end(body[axis]) for axis in AXES for end in (np.argmin, np.argmax) if len(body)]
        outline = body.take(np.unique(np.array([*ends, *range(min(len(body), 64))], np.int64)))
        return cls(compare(original, decoded if losses & DISTORTIONS else original, 1, d2=False), outline)

    @staticmethod
    def merge(tiles: Sequence[Measured], losses: Loss) -> Comparison | None:
        """The whole cloud's figures, from the mean of the tiles' squared errors."""
        if not (tiles and losses & DISTORTIONS):
            return None
        outline = tiles[0].outline.with_fields(
            {a: np.concatenate([t.outline[a] for t in tiles]) for a in AXES}
        )
        peak, parts = default_peak(outline), [tile.comparison for tile in tiles]
        rows_in, rows_out = np.array([part.rows for part in parts]).T

        def psnr(figure: str) -> float:
            error = np.average([10 ** (-getattr(part, figure) / 10) for part in parts], weights=rows_in)
            return -10 * math.log10(error) if error else math.inf

        return replace(
            parts[0],
            d1_psnr=psnr("d1_psnr") + 20 * math.log10(peak),
            peak=peak,
            mean_error=float(np.average([part.mean_error for part in parts], weights=rows_in)),
            max_error=max(part.max_error for part in parts),
            rows=(int(rows_in.sum()), int(rows_out.sum())),
            **{figure: psnr(figure) for figure in _COLOR_FIGURES if parts[0].y_psnr is not None},  # type: ignore[arg-type]
        )
