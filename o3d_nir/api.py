"""The functions that `import o3d_nir` offers. Each imports what it needs when it is called."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from o3d_nir.cloud import Cloud
from o3d_nir.errors import StreamError
from o3d_nir.files import PathLike, reporting
from o3d_nir.progress import Progress, silent

if TYPE_CHECKING:
    from o3d_nir.bitstream.info import Info
    from o3d_nir.metrics import Comparison

T = TypeVar("T")


def read(path: PathLike, *, points_only: bool = False) -> Cloud:
    """The cloud in a file of any supported format, .nir included.

    A file that holds more than points, such as a mesh, is refused unless `points_only` drops the rest.
    """
    from o3d_nir import formats

    return decode(path) if is_nir(path) else formats.read(path, points_only=points_only)


def write(path: PathLike, cloud: Any, *, force: bool = False) -> None:
    """Write a cloud in the format that the suffix names. Only `force` replaces a file."""
    from o3d_nir import formats

    formats.write(path, _as_cloud(cloud), force=force)


def encode(
    cloud: Any,
    *,
    config: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> bytes:
    """A .nir stream of a `Cloud`, a file, an array, or an Open3D or PyTorch3D cloud.

    `options` are those of `o3d-nir encode`, such as `quality=5`; with none, the stream is exact. `config`
    and `overrides` stand for `--config` and `--set`.
    """
    from o3d_nir.config import load_options
    from o3d_nir.encoder.encode import encode_cloud

    checked = load_options(config, overrides, **options)
    return encode_cloud(_as_cloud(cloud), checked, progress).data


def decode(stream: bytes | PathLike) -> Cloud:
    """The cloud in a .nir stream, given as bytes or by its path."""
    from o3d_nir.bitstream import decoder

    return _parse(decoder.decode, stream)


def info(stream: bytes | PathLike) -> Info:
    """What a .nir stream holds, without decoding it."""
    from o3d_nir.bitstream.info import describe

    return _parse(describe, stream)


def compare(original: Any, other: Any, peak: float | None = None, *, d2: bool = True) -> Comparison:
    """D1, D2 and colour PSNR between two clouds, each given in any way that `encode` takes."""
    from o3d_nir import metrics

    return metrics.compare(_as_cloud(original), _as_cloud(other), peak, d2=d2)


def register() -> None:
    """Make the models, pipelines and datasets known to Open3D-ML's `get_module`."""
    for package in ("models", "pipelines", "datasets"):
        import_module(f"o3d_nir.{package}")


def is_nir(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".nir"


def _as_cloud(cloud: Any) -> Cloud:
    from o3d_nir.convert import as_cloud

    return read(cloud) if isinstance(cloud, str | os.PathLike) else as_cloud(cloud)


def _parse(parser: Callable[[bytes], T], stream: bytes | PathLike) -> T:
    if not isinstance(stream, str | os.PathLike):
        return parser(bytes(memoryview(stream)))
    with reporting("read", stream):
        data = Path(stream).read_bytes()
    try:
        return parser(data)
    except StreamError as error:
        raise StreamError(f"cannot read {stream}: {error}") from error
