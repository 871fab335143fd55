"""Clouds from and to arrays, Open3D and PyTorch3D. A library is imported only to make a cloud for it."""

import math
import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.errors import InputError, UsageError
from o3d_nir.extras import install_command
from o3d_nir.formats.arrays import from_array, from_named
from o3d_nir.formats.columns import find_normals, parts_of
from o3d_nir.formats.pcd_header import PcdNotes

_INSTALL = {
    "open3d": f"run {install_command('open3d')} under Python 3.14, and on Debian also apt install "
    "libusb-1.0-0 libegl1 libgl1 libx11-6 libudev1 libidn2-0",
    "pytorch3d.structures": "it has no wheel, so build it with a C++ compiler: "
    "pip install --no-build-isolation git+https://github.com/facebookresearch/pytorch3d",
}
_FAR = 1 << 13  # from here on, float32's step is a thousandth of a unit or more
_FAR_IN_SIZES = 1000


def as_cloud(points: Any) -> Cloud:
    """A cloud with every value of `points`, in its own type. It may share memory with `points`.

    Takes a `Cloud`; an (n, 3) or wider array or tensor; a structured array, organised if it is (h, w); a
    mapping or data frame of columns; Open3D's legacy and tensor clouds; and a PyTorch3D `Pointclouds` of one
    cloud.
    """
    if isinstance(points, Cloud):
        return points
    if isinstance(points, str | bytes | os.PathLike):
        raise InputError("a cloud is needed, not a file's name or bytes; use o3d_nir.read first")
    named = _named_arrays(points)
    if isinstance(points, np.ndarray) and points.dtype.names and points.ndim == 2:
        height, width = points.shape
        return Cloud(from_array(points.ravel())[0], source=PcdNotes(shape=[width, height]).pack())
    if named is None:
        return Cloud(from_array(_array(points))[0])
    return Cloud(from_named({str(name): _array(values) for name, values in named.items()})[0])


def local_origin(positions: Array) -> Array:
    """What to subtract from (n, k) float64 values before they become float32: (k,) round numbers.

    It is zero along each axis where the cloud lies near enough to zero, so a scanner stays at the origin.
    """
    some = positions[:: len(positions) // 100_000 + 1]
    some = some[np.isfinite(some).all(axis=1)]
    if not len(some):
        return np.zeros(positions.shape[1])
    low, middle, high = np.quantile(some, (0.01, 0.5, 0.99), axis=0)
    size = float((high - low).max()) or 1.0
    far = np.abs(middle) > min(_FAR, _FAR_IN_SIZES * size)
    return np.where(far, np.round(middle, -math.floor(math.log10(size))), 0.0)


def to_open3d(cloud: Cloud) -> Any:
    """An `open3d.t.geometry.PointCloud` with every field.

    Positions are float32 if they were, and float64 otherwise. Colours keep their type and scale. Fields
    `a_0`, `a_1`, ... become one attribute `a` of shape (n, k), and any other field one of shape (n, 1).
    """
    open3d = _library("open3d")
    single = not cloud.scaling and all(cloud[axis].dtype == np.float32 for axis in AXES)
    triples = {"colors": CHANNELS if cloud.has_color else (), "normals": find_normals(cloud)}
    rest = [name for name in cloud.fields if name not in (*AXES, *triples["colors"], *triples["normals"])]
    groups = {name: fields for name, fields in triples.items() if fields}
    if clash := sorted({"positions", *groups} & set(rest)):
        raise InputError(f"Open3D has its own use for the name {clash[0]}; rename that field")
    result = open3d.t.geometry.PointCloud()
    result.point["positions"] = open3d.core.Tensor(cloud.stack(AXES) if single else cloud.positions)
    for name, fields in {**groups, **_attributes(cloud, rest, {"positions", *groups})}.items():
        values = cloud.stack(fields)
        result.point[name] = open3d.core.Tensor(
            values.astype(np.float32) if values.dtype == np.float16 else values
        )
    return result


def to_open3d_legacy(cloud: Cloud) -> Any:
    """An `open3d.geometry.PointCloud`: positions, colours from 0 to 1, normals and covariances.

    That class has no place for other fields; `to_open3d` keeps them.
    """
    open3d = _library("open3d")
    result = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(cloud.positions))
    if cloud.has_color:
        result.colors = open3d.utility.Vector3dVector(_unit_colors(cloud))
    if normals := find_normals(cloud):
        result.normals = open3d.utility.Vector3dVector(cloud.stack(normals).astype(np.float64))
    if cloud.fields.keys() >= set(covariances := parts_of("covariances", 9)):
        matrices = cloud.stack(covariances).astype(np.float64).reshape(-1, 3, 3)
        result.covariances = open3d.utility.Matrix3dVector(matrices)
    return result


def to_pytorch3d(cloud: Cloud, origin: Sequence[float] | None = None) -> Any:
    """A `pytorch3d.structures.Pointclouds` of one float32 cloud, with `origin` subtracted from its points.

    Its features are the colours from 0 to 1, or else all fields but the normals, in order. Coordinates too
    large for float32, as in a survey, are refused unless an `origin` is given.
    """
    structures = _library("pytorch3d.structures")
    import torch

    positions = cloud.positions
    if origin is not None:
        positions -= origin
    elif (needed := local_origin(positions)).any():
        raise InputError(
            f"these coordinates are too large for PyTorch3D's float32; pass origin={tuple(needed.tolist())}"
        )
    normals = find_normals(cloud)
    others = [name for name in cloud.fields if name not in (*AXES, *normals)]
    arrays = {
        "points": positions,
        "normals": cloud.stack(normals) if normals else None,
        "features": _unit_colors(cloud) if cloud.has_color else cloud.stack(others) if others else None,
    }
    return structures.Pointclouds(
        **{name: [torch.from_numpy(a.astype(np.float32))] for name, a in arrays.items() if a is not None}
    )


def _named_arrays(points: Any) -> Mapping[Any, Any] | None:
    """The arrays of anything that names them, or None."""
    if hasattr(points, "points_packed"):
        return _pytorch3d_arrays(points)
    if hasattr(points, "to_legacy") and hasattr(points, "point"):
        # Open3D keeps attributes in a hash map, so their order is set here.
        first = [name for name in ("positions", "colors", "normals") if name in points.point]
        names = first + sorted(name for name, _ in points.point.items() if name not in first)
        return {"positions": np.empty((0, 3), np.float32)} | {name: points.point[name] for name in names}
    if hasattr(points, "has_covariances"):
        present = [name for name in ("colors", "normals", "covariances") if len(getattr(points, name))]
        return {name: getattr(points, name) for name in ("points", *present)}
    if hasattr(points, "keys"):
        return {name: values for name, values in points.items() if values is not None}
    return None


def _pytorch3d_arrays(batch: Any) -> dict[str, Any]:
    if len(batch) != 1:
        raise InputError(f"this Pointclouds holds {len(batch)} clouds; pass one at a time, as clouds[0]")
    arrays = {"points": batch.points_packed()}
    if (features := batch.features_packed()) is not None:
        is_color = features.shape[1] == len(CHANNELS) and bool(((features >= 0) & (features <= 1)).all())
        arrays["colors" if is_color else "features"] = features
    if (normals := batch.normals_packed()) is not None:
        arrays["normals"] = normals
    return arrays


def _array(values: Any) -> Array:
    if hasattr(values, "detach"):  # torch's; float32 holds every bfloat16, which NumPy lacks
        values = values.detach().float() if str(values.dtype) == "torch.bfloat16" else values.detach()
    if hasattr(values, "cpu"):  # a tensor of torch's or Open3D's, perhaps on a GPU
        return np.asarray(values.cpu().numpy())
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError("the rows of a cloud must all have the same length") from error
    except TypeError as error:
        raise InputError(f"a {type(values).__name__} is no array; pass its columns, or its file") from error


def _attributes(cloud: Cloud, names: Sequence[str], taken: set[str]) -> dict[str, list[str]]:
    """The fields of each attribute: `a_0`, `a_1`, ... of one type together, and every other alone."""
    attributes: dict[str, list[str]] = {}
    grouped: set[str] = set()
    for name in names:
        stem = name.removesuffix("_0")
        fields = [name]
        if stem not in cloud.fields and stem not in taken:
            dtype = cloud[name].dtype
            while (more := f"{stem}_{len(fields)}") in cloud.fields and cloud[more].dtype == dtype:
                fields.append(more)
        attributes[stem if len(fields) > 1 else name] = fields
        grouped.update(fields[1:])
    return {name: fields for name, fields in attributes.items() if fields[0] not in grouped}


def _unit_colors(cloud: Cloud) -> Array:
    return (cloud.stack(CHANNELS).astype(np.float64) / cloud.white).clip(0, 1)


def _library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        raise UsageError(f"{name.split('.')[0]} cannot be imported ({error}); {_INSTALL[name]}") from error
