"""--bpp where a quality sets error bounds: the whole cloud is coded at one quality after another."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from o3d_nir.cloud import Cloud
from o3d_nir.codecs.base import Effort
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.rate import LEAST_SHARE, Search
from o3d_nir.encoder.summary import Tally
from o3d_nir.errors import InputError

Keep = Callable[[Cloud], object]


class _Try(NamedTuple):
    made: Tally
    file: BinaryIO
    decoded: list[Cloud]

    @property
    def size(self) -> int:
        return self.made.size


def fit_quality(
    file: BinaryIO,
    code: Callable[[BinaryIO, Options, Keep], Tally],
    options: Options,
    rows: int,
    keep: Keep,
    scratch: Path | None,
) -> Tally:
    """The search runs at the fast effort, and goes on at the user's from where it ends."""
    search = Search(int((options.bpp or 0) * rows / 8), LEAST_SHARE, 0.2, 1, 9, 8)
    with ExitStack() as spools:

        def attempt(effort: Effort, quality: float) -> _Try:
            spool = spools.enter_context(tempfile.TemporaryFile(dir=scratch))
            decoded: list[Cloud] = []
            made = code(spool, replace(options, bpp=None, quality=quality, effort=effort), decoded.append)
            return _Try(made, spool, decoded)

        found = [search.run(partial(attempt, "fast"), 5.0)]
        if options.effort != "fast":
            found.append(replace(search, tries=3).run(partial(attempt, options.effort), found[0][0]))
        if not (fitting := [pair for pair in found if pair[1].size <= search.budget]):
            least = 8 * min(one.size for _, one in found) / rows + 0.0005
            raise InputError(f"--bpp is too low: this cloud needs at least {least:.3f}")
        quality, best = max(fitting, key=lambda pair: (pair[0], -pair[1].size))
        best.file.seek(0)
        shutil.copyfileobj(best.file, file)
    for cloud in best.decoded:
        keep(cloud)
    return replace(best.made, notes=(f"--bpp allows quality {quality:.3g}.", *best.made.notes))
