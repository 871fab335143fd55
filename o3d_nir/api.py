"""The functions that `import o3d_nir` offers. Each imports what it needs when it is called."""

import io
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from o3d_nir.cloud import Cloud
from o3d_nir.errors import UsageError
from o3d_nir.files import PathLike, is_nir
from o3d_nir.progress import Progress, silent

if TYPE_CHECKING:
    from o3d_nir.batch.runner import FolderSummary
    from o3d_nir.batch.training import TrainingSummary
    from o3d_nir.batch.verifying import Verified
    from o3d_nir.decoder.files import Restored
    from o3d_nir.decoder.info import Info
    from o3d_nir.encoder.summary import Summary
    from o3d_nir.metrics.fields import FullComparison


def read(path: PathLike, *, points_only: bool = False, columns: Sequence[str] | None = None) -> Cloud:
    """The cloud in a file of any supported format, .nir included.

    A file that holds more than points, such as a mesh, is refused unless `points_only` drops the rest.
    `columns` names those of a .bin, a plain array or text without a header.
    """
    from o3d_nir import formats

    return decode(path) if is_nir(path) else formats.read(path, points_only=points_only, columns=columns)


def write(path: PathLike, cloud: Any, *, force: bool = False) -> None:
    """Write a cloud in the format that the suffix names. Only `force` replaces a file."""
    from o3d_nir.decoder.files import write_cloud

    write_cloud(Path(path), _as_cloud(cloud), force, cloud if isinstance(cloud, str | os.PathLike) else None)


def encode(
    cloud: Any,
    *,
    format: str | None = None,
    workers: int | None = 1,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> bytes:
    """A .nir stream of a `Cloud`, a file, a file object, an array, or an Open3D or PyTorch3D cloud.

    `options` are those of `o3d-nir encode`, such as `quality=5`; with none, the stream is exact. `config`
    and `overrides` stand for `--config` and `--set`. A huge cloud's tiles go to `workers` processes, or to
    Dask's `scheduler`. `format` is a file object's suffix, where neither its name nor its first bytes tell.
    """
    from o3d_nir.config import load_options
    from o3d_nir.encoder.files import encode_into, open_input
    from o3d_nir.formats.spooling import readable
    from o3d_nir.workers import start_workers

    checked, file = load_options(**options), io.BytesIO()
    if hasattr(cloud, "read"):
        with readable(cloud, format) as path:
            return encode(path, workers=workers, scheduler=scheduler, progress=progress, **options)
    source = cloud if isinstance(cloud, str | os.PathLike) else _as_cloud(cloud)
    with (
        open_input(source, checked) as given,
        start_workers(None if scheduler and workers == 1 else workers, scheduler) as pool,
    ):
        encode_into(file, given, checked, progress, pool, measure=False)
    return file.getvalue()


def decode(
    stream: bytes | PathLike | BinaryIO,
    *,
    box: Any = None,
    level: int = 0,
    fields: Sequence[str] | None = None,
) -> Cloud:
    """The cloud in a .nir stream, given as bytes, by its path or as a file object.

    `box` is the lowest corner and the highest, with z or without. At `level` L, a point stands for a cube of
    2^L voxels a side. `fields` names those to keep beside x, y and z.
    """
    from o3d_nir.decoder.opening import open_stream
    from o3d_nir.decoder.request import Request

    request = Request.of(box, level, fields)
    with open_stream(stream.read() if hasattr(stream, "read") else stream) as index:
        return request.decode_all(index)


def encode_file(
    source: PathLike | BinaryIO,
    target: PathLike | BinaryIO,
    *,
    format: str | None = None,
    force: bool = False,
    points_only: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Summary:
    """`o3d-nir encode` for a file of any size. `options` are as for `encode`."""
    from o3d_nir.config import load_options
    from o3d_nir.encoder.files import encode_path
    from o3d_nir.formats.spooling import readable, writable
    from o3d_nir.workers import start_workers

    checked = load_options(**options)
    output = (
        nullcontext(target) if isinstance(target, str | os.PathLike) else writable(target, ".nir", ".nir")
    )
    with readable(source, format) as path, output as written, start_workers(workers, scheduler) as pool:
        return encode_path(path, written, checked, progress, pool, force=force, points_only=points_only)


def decode_file(
    source: PathLike | BinaryIO,
    target: PathLike | BinaryIO | None = None,
    *,
    format: str | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **part: Any,
) -> Restored:
    """`o3d-nir decode` for a stream of any size. `part` is `box`, `level` and `fields`, as for `decode`.

    With no `target`, the file gets its original's name. An archive's streams are merged into one file.
    A file object gets the `format`, or that of its name, or else the original's.
    """
    from o3d_nir.batch.merging import merge_folder
    from o3d_nir.decoder.files import decode_path, original_suffix
    from o3d_nir.decoder.request import Request
    from o3d_nir.formats.spooling import readable, writable
    from o3d_nir.workers import start_workers

    request = Request.of(**part)
    if target is None and not isinstance(source, str | os.PathLike):
        raise UsageError("name the file to write")
    with readable(source) as path, start_workers(workers, scheduler) as pool:
        is_archive = Path(path).is_dir()
        run = partial(
            merge_folder if is_archive else decode_path,
            path,
            request=request,
            force=force,
            progress=progress,
            pool=pool,
        )
        if target is None or isinstance(target, str | os.PathLike):
            if format or (is_archive and target is None):
                raise UsageError("name the file to write, whose suffix tells its format")
            return run(target)  # type: ignore[arg-type]
        with writable(target, format, ".ply" if is_archive else original_suffix(path)) as written:
            return replace(run(written), path="")


def encode_folder(
    source: PathLike,
    target: PathLike,
    *,
    copy: Sequence[str] = (),
    force: bool = False,
    points_only: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> FolderSummary:
    """Each cloud `name` becomes `name.nir`. Other files, and any matching a pattern of `copy`, are copied.

    A file that fails stops no other, and is named in the result's `failures`.
    """
    from o3d_nir.batch import folders
    from o3d_nir.config import load_options
    from o3d_nir.workers import start_workers

    how = folders.Archiving(
        load_options(**options), points_only, [copy] if isinstance(copy, str) else copy, force
    )
    with start_workers(workers, scheduler) as pool:
        return folders.encode_folder(source, target, how, progress, pool)


def decode_folder(
    source: PathLike,
    target: PathLike,
    *,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **part: Any,
) -> FolderSummary:
    """The tree that `encode_folder` was given. `part` is as for `decode_file`."""
    from o3d_nir.batch import folders
    from o3d_nir.decoder.request import Request
    from o3d_nir.workers import start_workers

    request = Request.of(**part)
    with start_workers(workers, scheduler) as pool:
        return folders.decode_folder(source, target, request, force, progress, pool)


def train(
    source: PathLike,
    target: PathLike,
    *,
    epochs: int = 1,
    force: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> TrainingSummary:
    """Train on a folder's clouds, for the `options` that they will be encoded with.

    `encode` takes the result as `model`.
    """
    from o3d_nir.batch.training import train_folder
    from o3d_nir.config import load_options

    return train_folder(source, target, load_options(**options), epochs, force, progress)


def open_dataset(folder: PathLike, pattern: str = "*", *, label_field: str = "label") -> Any:
    """A folder's clouds or an archive's, as a torch `Dataset`."""
    from o3d_nir import extras

    extras.require("torch", "open_dataset")
    from o3d_nir.batch.dataset import CloudDataset

    return CloudDataset(folder, pattern, label_field)


def verify(
    source: PathLike,
    original: PathLike | None = None,
    *,
    columns: Sequence[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Verified:
    """Decode all of a .nir file or an archive, and write nothing. The result is true if it has no `failures`.

    With the `original` file or folder, check its bytes too, or for a lossy stream the losses that it
    declares.
    """
    from o3d_nir.batch.verifying import verify_path
    from o3d_nir.workers import start_workers

    with start_workers(workers, scheduler) as pool:
        return verify_path(source, original, columns, progress, pool)


def preview(
    path: PathLike,
    rows: int = 2_000_000,
    *,
    points_only: bool = False,
    workers: int | None = 1,
    progress: Progress = silent,
) -> Cloud:
    """At most `rows` rows of a file of any size and format, from a coarse level where the file has one."""
    from o3d_nir.decoder import files as decoding
    from o3d_nir.workers import start_workers

    with start_workers(workers) as pool:
        return decoding.preview(path, rows, points_only, progress, pool)


def count_rows(path: PathLike) -> int:
    """The rows in a file of any size and format."""
    from o3d_nir.decoder import files as decoding

    return decoding.count_rows(path)


def info(stream: bytes | PathLike) -> Info:
    """What a .nir stream holds, without decoding it."""
    from o3d_nir.decoder.info import describe

    return describe(stream)


def compare(original: Any, other: Any, peak: float | None = None, *, d2: bool = True) -> FullComparison:
    """D1, D2, colour PSNR and every other difference between two clouds, in any form that `encode` takes."""
    from o3d_nir.decoder.info import declared_losses
    from o3d_nir.metrics.fields import compare_all

    declared = declared_losses(other) if isinstance(other, str | os.PathLike) and is_nir(other) else None
    return compare_all(_as_cloud(original), _as_cloud(other), peak, d2=d2, declared=declared)


def register() -> None:
    """Make the models, pipelines and datasets known to Open3D-ML's `get_module`."""
    for package in ("host.registry", "models", "pipelines", "datasets"):  # the first says what is missing
        import_module(f"o3d_nir.{package}")


def _as_cloud(cloud: Any) -> Cloud:
    from o3d_nir.convert import as_cloud

    return read(cloud) if isinstance(cloud, str | os.PathLike) else as_cloud(cloud)
