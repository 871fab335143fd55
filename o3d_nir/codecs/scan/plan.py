"""How a chunk's columns become series of integers, and the one walk through them in their order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntFlag
from functools import cache, partial
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import AXES, Array
from o3d_nir.codecs.scan.beams import Rays, Sensor
from o3d_nir.codecs.scan.forms import Form, form_bytes, read_form
from o3d_nir.codecs.scan.motion import Motion
from o3d_nir.codecs.scan.series import Scene, Setting
from o3d_nir.entropy import arithmetic

Fields = Sequence[tuple[str, np.dtype]]
"""The names and types of the columns that a payload holds. x, y and z are all among them, or none is."""

Take = Callable[[int, Setting], Array]
Walk = Callable[[Fields, int, Array | None, Take], Iterator[tuple[int, Callable[[], Array]]]]
"""See `Plan.walk`."""

MAX_LEVEL = 1000


class _Has(IntFlag):
    EARLY = 1
    TRACKS = 2
    RASTER = 4
    LEVELS = 8
    MOTION = 16
    SENSOR = 32


def axes_of(fields: Fields) -> list[int]:
    names = [name for name, _ in fields]
    return [names.index(axis) for axis in AXES if axis in names]


@dataclass(frozen=True)
class Layout:
    """The `early` columns are coded before the positions, and the others after them.

    With `tracks`, all after the first early column is coded in the order of that column's values: a lidar's
    rings or a survey's flight lines then each run unbroken. `interleave` does the same for rows that take
    turns among so many tracks. `stride` is the width of a raster, and `levels` sizes the cells of the
    searches for neighbours.
    """

    early: tuple[int, ...] = ()
    tracks: bool = False
    interleave: int = 0
    stride: int = 0
    levels: tuple[int, int] = (0, 0)

    def order(self, rows: int, first: Array | None) -> Array | slice:
        """The rows in the order in which they are coded, given the `first` early series."""
        if self.tracks and first is not None:
            return np.argsort(first, kind="stable")
        return (
            np.argsort(np.arange(rows) % self.interleave, kind="stable") if self.interleave else slice(None)
        )


@dataclass(frozen=True, eq=False)
class Plan:
    """`forms` has one for each column, but for positions under a `motion`. `misses` goes with a `sensor`."""

    layout: Layout
    forms: dict[int, Form]
    motion: Motion | None = None
    sensor: Sensor | None = None
    misses: bytes = b""

    def walk(
        self, fields: Fields, rows: int, voxels: Array | None, take: Take
    ) -> Iterator[tuple[int, Callable[[], Array]]]:
        """Call `take` for each series in turn, with its column and what is known by then.

        Yields each column's number, and what makes its values. A sensor's steps stand in for x, and its
        ranges for y.
        """
        layout, axes, scene = self.layout, axes_of(fields), Scene(rows, self.layout.stride)
        key = take(layout.early[0], scene.setting) if layout.tracks else None
        order = layout.order(rows, key)

        def advance(column: int) -> Array:
            if key is not None and column == layout.early[0]:
                integers = key[order]
            else:
                integers = take(column, scene.setting)
            scene.add(integers)
            return integers

        def field(column: int) -> tuple[int, Callable[[], Array]]:
            integers = advance(column)
            return column, lambda: _restored(self.forms[column].values(integers, fields[column][1]), order)

        yield from map(field, layout.early)
        if voxels is not None:
            coordinates = list(voxels[order].T)
            for coordinate in coordinates:
                scene.add(coordinate)
            position: Callable[[int], Array] = coordinates.__getitem__
        else:
            series = [advance(axes[0])]
            position = self._positions(fields, series)
            if self.sensor:
                scene.add_rings(self.sensor.bearings(series[0]), self.sensor.starts)
            series.append(advance(axes[1]))
        scene.add_search(lambda: [position(0), position(1)], layout.levels[0])
        if voxels is None and not self.sensor:
            series.append(advance(axes[2]))
        scene.add_search(lambda: [position(0), position(1), position(2)], layout.levels[1])
        for k, axis in enumerate(axes):
            yield axis, partial(lambda k: _restored(position(k), order), k)
        yield from map(field, sorted(set(range(len(fields))) - {*axes, *layout.early}))

    def _positions(self, fields: Fields, series: list[Array]) -> Callable[[int], Array]:
        """What makes the values of axis 0, 1 or 2, once its `series` are there."""
        axes = axes_of(fields)
        dtypes = [fields[axis][1] for axis in axes]

        @cache
        def columns() -> list[Array]:
            """Integers, but values under a motion."""
            if not self.sensor:
                return series
            rays = Rays(series[0], series[1], np.zeros((len(series[0]), 3), np.int64))
            self.sensor.walk(arithmetic.reader(self.misses), rays)
            return self.motion.values(rays.points, dtypes) if self.motion else list(rays.points.T)

        @cache
        def values(k: int) -> Array:
            return columns()[k] if self.motion else self.forms[axes[k]].values(columns()[k], dtypes[k])

        return values

    def to_bytes(self) -> bytes:
        layout = self.layout
        parts = {
            _Has.EARLY: layout.early and wire.uint(len(layout.early), *layout.early),
            _Has.RASTER: (layout.interleave or layout.stride) and wire.uint(layout.interleave, layout.stride),
            _Has.LEVELS: any(layout.levels) and wire.sint(*layout.levels),
            _Has.MOTION: self.motion and self.motion.to_bytes(),
            _Has.SENSOR: self.sensor and self.sensor.to_bytes() + wire.blob(self.misses),
        }
        present = {flag: data for flag, data in parts.items() if isinstance(data, bytes)}
        forms = (form_bytes(form) for _, form in sorted(self.forms.items()))
        return b"".join([wire.uint(sum(present) | _Has.TRACKS * layout.tracks), *present.values(), *forms])

    @classmethod
    def read(cls, reader: wire.Reader, fields: Fields, rows: int) -> Self:
        has, axes = _Has(reader.uint(63)), axes_of(fields)
        count = reader.uint(len(fields)) if _Has.EARLY in has else 0
        early = tuple(reader.uint(len(fields) - 1) for _ in range(count))
        wire.require(len({*early, *axes}) == count + len(axes), "a field is coded twice")
        wire.require(early or _Has.TRACKS not in has, "its tracks have no field")
        interleave, stride = (reader.uint(rows), reader.uint(rows)) if _Has.RASTER in has else (0, 0)
        levels = (reader.sint(MAX_LEVEL), reader.sint(MAX_LEVEL)) if _Has.LEVELS in has else (0, 0)
        wire.require(axes or not has & (_Has.MOTION | _Has.SENSOR), "it has its positions twice")
        motion = Motion.read(reader, rows) if _Has.MOTION in has else None
        if motion:
            wire.require(_Has.SENSOR in has, "its vehicle has no lidar")
            wire.require(all(fields[axis][1].kind == "f" for axis in axes), "only floats can be moved")
        sensor, misses = (Sensor.read(reader, rows), reader.blob()) if _Has.SENSOR in has else (None, b"")
        forms = {
            column: read_form(reader, dtype, rows)
            for column, (_, dtype) in enumerate(fields)
            if not (motion and column in axes)
        }
        return cls(
            Layout(early, _Has.TRACKS in has, interleave, stride, levels), forms, motion, sensor, misses
        )


def _restored(values: Array, order: Array | slice) -> Array:
    if isinstance(order, slice):
        return values
    restored = np.empty_like(values)
    restored[order] = values
    return restored
