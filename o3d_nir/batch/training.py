"""Trains on a folder's clouds, or an archive's."""

import time
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

from o3d_nir import formats
from o3d_nir.batch.archive import find_clouds
from o3d_nir.batch.one_grid import with_one_grid
from o3d_nir.cloud import Cloud
from o3d_nir.codecs.trained import Trained
from o3d_nir.decoder.files import decoded_tiles
from o3d_nir.decoder.opening import open_stream
from o3d_nir.decoder.request import Request
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.training import CLOUD_ROWS, train
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import PathLike, check_output, is_nir
from o3d_nir.progress import Progress, silent
from o3d_nir.workers import IN_PROCESS


@dataclass(frozen=True)
class TrainingSummary:
    """`networks` names those that gained on their priors."""

    clouds: int
    epochs: int
    networks: tuple[str, ...]
    seconds: float
    notes: tuple[str, ...]


def train_folder(
    source: PathLike, target: PathLike, options: Options, epochs: int, force: bool, progress: Progress
) -> TrainingSummary:
    """A `target` that exists is resumed, unless `force` starts anew."""
    start, path = time.perf_counter(), Path(target)
    if type(epochs) is not int or epochs < 1:
        raise UsageError(f"--epochs must be a whole number from 1, not {epochs!r}")
    if not Path(source).is_dir():
        raise InputError(f"cannot read {source}: there is no such folder")
    check_output(path, force=True)
    if path.exists():
        Trained.load(path)  # only a checkpoint is replaced
    first = (
        Trained.load(path) if path.exists() and not force else replace(options.model or Trained(), epochs=0)
    )
    paths = find_clouds(Path(source))

    def load(number: int) -> Cloud:
        return first_rows(paths[number], options)

    options = with_one_grid(replace(options, model=first), len(paths), load)
    (last,) = deque([first, *train(len(paths), load, options, path, epochs, progress)], 1)
    names = (*last.weights, *["scan"] * bool(last.fields))
    notes = ["Nothing was left to train; raise --epochs, or start anew with --force."] * (last is first)
    notes += ["No network gained on these clouds, which may be too small."] * (not names)
    return TrainingSummary(len(paths), last.epochs, names, time.perf_counter() - start, tuple(notes))


def first_rows(path: Path, options: Options) -> Cloud:
    """As many as training needs, of a file of any size."""
    if is_nir(path):
        with open_stream(path) as index:
            return next(decoded_tiles(index, Request(), silent, IN_PROCESS))
    columns = options.columns if formats.may_lack_names(path) else None
    return next(formats.open_table(path, points_only=True, columns=columns).pieces(CLOUD_ROWS))
