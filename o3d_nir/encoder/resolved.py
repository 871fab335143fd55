"""Turns the user's options into plain ones for one cloud: each field's bound, and what a quality means."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from o3d_nir.bitstream.container import Section
from o3d_nir.bitstream.field_errors import FieldErrors
from o3d_nir.cloud import Cloud
from o3d_nir.encoder import splats
from o3d_nir.encoder.options import Options
from o3d_nir.errors import InputError
from o3d_nir.formats.columns import find_normals
from o3d_nir.formats.splats import ROTATION, is_splats
from o3d_nir.formats.table import Table

_SAMPLE_ROWS = 1 << 18
_UNIT_SLACK = 0.002
_SECTION_FRAME_BYTES, _LEAST_CHUNK_ROWS = 16, 1 << 12


@dataclass(frozen=True)
class Resolved:
    """The `table` to code with these `options`, and the `errors` that its stream must declare."""

    table: Table
    options: Options
    errors: FieldErrors
    sections: tuple[Section, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: Table, options: Options) -> Self:
        if unmatched := options.unmatched_errors(table.head.fields):
            raise InputError(f"no field matches {unmatched[0]}; the cloud has {', '.join(table.head.fields)}")
        head = options.selected(table.head)
        named, implied, notes = options.errors_of(head.fields), {}, []
        normals, directions = find_normals(head), tuple[str, ...]()
        if options.quality and normals and (bound := _normal_error(_sample(table), options.quality)):
            implied = dict.fromkeys(normals, bound)
            if named.keys().isdisjoint(normals):
                notes.append(
                    f"Normals turn by at most {(angle := _normal_angle(options.quality)):.2g} degrees."
                )
                if _are_unit(table, normals):
                    # Rounding moves a point on the cube by at most half of a face's diagonal step.
                    reach = math.ceil(math.sqrt(0.5) / math.sin(0.999 * math.radians(angle)))
                    options, directions = replace(options, normal_reach=reach), normals
                    implied = dict.fromkeys(normals, round(math.radians(angle) + 2 * _UNIT_SLACK, 3))
        if options.bounds_color and head.has_color and (options.quality or options.color_quality):
            notes.append("Colour follows --field-error, and not the quality.")
        if is_splats(head) and (options.lossy_geometry or options.color_quality):
            options, own = _for_splats(_sample(table), options)
            # A bound that the user names is on the quaternions as they are.
            keeps_rotations = not named.keys().isdisjoint(ROTATION)
            implied |= {name: e for name, e in own.items() if not (keeps_rotations and name in ROTATION)}
        wanted = implied | named
        bounds = {name: wanted[name] for name in head.fields if wanted.get(name)}
        errors = FieldErrors(bounds, ROTATION[0] in implied)
        if not bounds:
            return cls(table, options, errors, notes=tuple(notes))
        if errors.scaled_rotations:
            table = table.map(errors.reference)
            notes.append("Each quaternion was scaled to a largest component of 1, which keeps its rotation.")
        section = errors.to_section(list(head.fields))
        wanted = {name: bound for name, bound in wanted.items() if name not in directions}
        options = replace(options, field_error=wanted, bpp=_rate_beside(section, options.bpp, table.rows))
        return cls(table, options, errors, (section,), tuple(notes))


def needs_search(table: Table, options: Options) -> bool:
    """Whether --bpp must be met by trying qualities, because the models' own search would break a bound."""
    head = options.selected(table.head)
    return bool(options.bpp and table.rows and (is_splats(head) or (options.bounds_color and head.has_color)))


def _for_splats(sample: Cloud, options: Options) -> tuple[Options, dict[str, float]]:
    """No model may drop or add a Gaussian, so the qualities become bounds."""
    shape, paint = options.geometry_quality or options.quality, options.color_quality or options.quality
    errors = splats.shape_errors(sample, shape) if shape else {}
    errors |= splats.color_errors(sample, paint) if paint else {}
    moves = splats.position_error(sample, shape) if shape and not options.voxel_size else None
    plain = replace(options.keeping_rows(), any_order=True, voxel_size=options.voxel_size, max_error=moves)
    return plain, errors


def _normal_angle(quality: float) -> float:
    """In degrees: 8 at quality 1, and half as much two qualities higher."""
    return float(8 * 2 ** ((1 - quality) / 2))


def _are_unit(table: Table, names: tuple[str, ...]) -> bool:
    """Whether each normal is of length 1, or is missing. Other lengths may mean something, and are kept."""

    def holds(piece: Cloud) -> bool:
        with np.errstate(all="ignore"):
            vectors = piece.stack(names).astype(np.float64)
            is_unit = np.abs(np.linalg.norm(vectors, axis=1) - 1) <= _UNIT_SLACK
        return bool((is_unit | ~vectors.any(axis=1) | ~np.isfinite(vectors).all(axis=1)).all())

    return all(table.head[name].dtype in ("f4", "f8") for name in names) and all(
        map(holds, table.pieces(_SAMPLE_ROWS))
    )


def _normal_error(sample: Cloud, quality: float) -> float:
    """The bound on each component that keeps a normal of the usual length within its angle."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(sample.stack(find_normals(sample)).astype(np.float64), axis=1)
    lengths = lengths[(lengths > 1e-6) & (lengths < 1e12)]
    if not len(lengths):
        return 0
    bound = np.quantile(lengths, 0.01) * math.sin(math.radians(_normal_angle(quality))) / math.sqrt(3)
    return float(f"{0.995 * bound:.3g}")


def _sample(table: Table) -> Cloud:
    return next(table.pieces(_SAMPLE_ROWS))


def _rate_beside(section: Section, bpp: float | None, rows: int) -> float | None:
    """What the section leaves of `bpp`. It also takes a byte in each chunk's entry."""
    size = len(section.shared) + _SECTION_FRAME_BYTES + rows // _LEAST_CHUNK_ROWS
    return bpp and max(bpp - 8 * size / max(rows, 1), 1e-9)
