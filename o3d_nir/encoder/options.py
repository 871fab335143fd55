"""What a user may ask of the encoder."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, Self

from o3d_nir import extras
from o3d_nir.cloud import AXES, CHANNELS, Cloud
from o3d_nir.codecs.base import EFFORTS, ColorEncoder, Effort, GeometryEncoder
from o3d_nir.codecs.trained import Trained
from o3d_nir.errors import UsageError

_QUALITIES = ("quality", "geometry_quality", "color_quality")
_LEAST_TILE_ROWS = 1000


@dataclass(frozen=True)
class Options:
    """The options of `o3d-nir encode`. With none, the decoded table equals the input bit for bit.

    `geometry` and `attribute` are the models; None stands for the multiscale ones. `model` is the user's
    trained weights. `field_error` maps names or globs to bounds. `normal_reach` is not the user's to give:
    it is half the side of the cube that unit normals are rounded to, as `Resolved` finds it.
    """

    LABEL = "Options"
    columns: Sequence[str] | None = None
    any_order: bool = False
    fields: Sequence[str] | None = None
    geometry_only: bool = False
    max_error: float | None = None
    field_error: Mapping[str, float] | None = None
    quality: float | None = None
    geometry_quality: float | None = None
    color_quality: float | None = None
    bpp: float | None = None
    voxel_size: float | None = None
    grid_size: float | None = None
    tile_rows: int | None = None
    effort: Effort = "default"
    device: str = "cpu"
    seed: int = 0
    geometry: GeometryEncoder | None = None
    attribute: ColorEncoder | None = None
    model: Trained | None = None
    normal_reach: int = 0

    def __post_init__(self) -> None:
        for name in _QUALITIES:
            if (value := getattr(self, name)) is not None and not (_is_number(value) and 1 <= value <= 9):
                raise UsageError(f"{_flag(name)} must be from 1 to 9, not {value!r}")
        for name in ("max_error", "bpp", "voxel_size", "grid_size"):
            if (value := getattr(self, name)) is not None and not (
                _is_number(value) and 1e-9 <= value <= 1e15
            ):
                raise UsageError(f"{_flag(name)} must be a number above 0, from 1e-9 to 1e15, not {value!r}")
        object.__setattr__(self, "field_error", _checked_errors(self.field_error))
        if self.effort not in EFFORTS:
            raise UsageError(f"--effort must be one of {', '.join(EFFORTS)}, not {self.effort!r}")
        if not isinstance(self.seed, int) or not 0 <= self.seed < 2**63:
            raise UsageError(f"--seed must be a whole number from 0, not {self.seed!r}")
        if self.tile_rows is not None and not (
            type(self.tile_rows) is int and self.tile_rows >= _LEAST_TILE_ROWS
        ):
            raise UsageError(
                f"--tile-rows must be a whole number from {_LEAST_TILE_ROWS}, not {self.tile_rows!r}"
            )
        for name in ("fields", "columns"):
            if isinstance(value := getattr(self, name), str):
                raise UsageError(f"{name} must be a list of names, such as {value.split(',')}")
        if EFFORTS[self.effort].rounds > 1:
            extras.require("torch", f"--effort {self.effort}")
        if self.device != "cpu":
            extras.require("torch", f"--device {self.device}")
        self._exclude("bpp", *_QUALITIES, "max_error")
        self._exclude("max_error", *_QUALITIES, "voxel_size")
        self._exclude("grid_size", "voxel_size", "max_error")
        self._exclude("geometry_only", "fields", "color_quality")

    @property
    def notes(self) -> tuple[str, ...]:
        """What the summary says of these options, whatever the cloud."""
        if not EFFORTS[self.effort].rounds or extras.is_installed("torch"):
            return ()
        return (
            f"No network was fitted. That saves up to 20% on large clouds: {extras.install_command('torch')}",
        )

    @property
    def is_exact(self) -> bool:
        loses = self.max_error or self.geometry_only or self.moves_values
        return self.keeps_order and not loses and self.fields is None

    @property
    def moves_values(self) -> bool:
        return any((self.field_error or {}).values())

    @property
    def bounds_color(self) -> bool:
        """Whether a field error rules the colours, which the colour model must then keep."""
        return bool(self.errors_of(CHANNELS))

    @property
    def keeps_order(self) -> bool:
        return not (self.any_order or self.moves_points or self.lossy_color)

    @property
    def lossy_geometry(self) -> bool:
        """Whether the geometry model may lose."""
        return bool(self.quality or self.geometry_quality or self.bpp)

    @property
    def needs_grid(self) -> bool:
        """Whether the encoder must choose one."""
        return self.lossy_geometry and not (self.voxel_size or self.grid_size)

    @property
    def lossy_color(self) -> bool:
        return bool(self.quality or self.color_quality or self.bpp) and not self.bounds_color

    @property
    def moves_points(self) -> bool:
        """Whether rows may be merged or replaced."""
        return bool(self.lossy_geometry or self.voxel_size)

    def selected(self, cloud: Cloud) -> Cloud:
        """With the fields that are to be kept."""
        return cloud.select(self.fields or ()) if self.geometry_only or self.fields is not None else cloud

    def errors_of(self, names: Iterable[str]) -> dict[str, float]:
        """The least bound that matches each of these fields, if any does. None matches a position."""
        given = (self.field_error or {}).items()
        found = {name: [bound for pattern, bound in given if _matches(name, pattern)] for name in names}
        return {name: min(bounds) for name, bounds in found.items() if bounds}

    def unmatched_errors(self, names: Collection[str]) -> list[str]:
        """The keys of `field_error` that match none of these fields."""
        return [key for key in self.field_error or () if not any(_matches(name, key) for name in names)]

    def keeping_rows(self) -> Self:
        """Without the losses that move, merge or reorder rows."""
        unset: dict[str, Any] = dict.fromkeys((*_QUALITIES, "bpp", "voxel_size", "grid_size"))
        return replace(self, any_order=False, **unset)

    def _given(self, name: str) -> bool:
        return getattr(self, name) is not None and getattr(self, name) is not False

    def _exclude(self, name: str, *others: str) -> None:
        for other in others:
            if self._given(name) and self._given(other):
                raise UsageError(f"{_flag(name)} cannot be combined with {_flag(other)}")


def _checked_errors(errors: object) -> dict[str, float] | None:
    """Sorted, and None for none, so that equal requests are equal settings."""
    if errors is None:
        return None
    if not isinstance(errors, Mapping) or not all(isinstance(key, str) for key in errors):
        raise UsageError(f"field_error must map names to bounds, as in {{'intensity': 2}}, not {errors!r}")
    for key, bound in errors.items():
        if key in AXES:
            raise UsageError(f"--field-error does not move {key}; use --max-error for positions")
        if not (_is_number(bound) and 0 <= bound <= 1e15):
            raise UsageError(f"--field-error of {key} must be a number from 0 to 1e15, not {bound!r}")
    return {key: float(errors[key]) for key in sorted(errors)} or None


def _matches(name: str, pattern: str) -> bool:
    return name not in AXES and (name == pattern or fnmatchcase(name, pattern))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
