"""Tells from its values how many columns a table without a header has.

Values that lie one row apart are more alike than those at any other distance: they share a distribution,
and in a scan they are neighbours too. Likeness is measured in ranks, which neither units nor outliers sway.
"""

import numpy as np

from o3d_nir.cloud import Array

WIDTHS = range(3, 17)
_CHANCE = 1.5  # over the root of the number of values: about 4.5 standard deviations of a gap's difference
# Shares of the best width's lead over the typical one.
_RIVAL, _AS_GOOD = 0.5, 0.7


def likely_widths(runs: Array, usual: int) -> list[int]:
    """The widths that (k, n) runs of consecutive values allow, likeliest first; none if they show no rows.

    It is `usual` alone unless the values speak against that.
    """
    widths = [width for width in WIDTHS if 2 * width <= runs.shape[1]]
    if usual not in widths:
        return []
    ranks = _ranks(runs)
    gaps = {width: float(np.abs(ranks[:, width:] - ranks[:, :-width]).mean()) for width in widths}
    least, typical, chance = min(gaps.values()), np.median(list(gaps.values())), _CHANCE / runs.size**0.5
    if max(gaps.values()) - least <= chance:
        return []
    tied = [width for width in widths if gaps[width] - least <= chance]
    best = min(tied, key=gaps.__getitem__)
    best = next(width for width in tied if best % width == 0)
    share = {width: (typical - gap) / max(typical - least, chance) for width, gap in gaps.items()}
    # A scanner whose beams take turns makes every second row the most alike.
    if usual in tied or (best % usual == 0 and share[usual] >= _AS_GOOD):
        return [usual]
    return [best, *(width for width in widths if width % best and (width in tied or share[width] >= _RIVAL))]


def _ranks(values: Array) -> Array:
    """From 0 to 1. Equal values share the middle of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / values.size)[inverse].reshape(values.shape)
