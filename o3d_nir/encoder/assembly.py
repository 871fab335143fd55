"""Puts the models' bytes and the remaining columns into a container."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from o3d_nir.bitstream import order
from o3d_nir.bitstream.container import Chunk, Header, Section, Stream, checksum
from o3d_nir.bitstream.interface import Box, Task
from o3d_nir.cloud import Array, Cloud
from o3d_nir.encoder.interface import Coded, Sheet

_PLAIN_ROWS = 1 << 18


@dataclass(frozen=True)
class Piece:
    """A chunk's rows as they must decode, and the `places` in the input that they came from.

    A piece with a box is coded by the models: the n-th such piece by their n-th payloads. It has
    `voxels` if a geometry model is among them.
    """

    table: Cloud
    places: Array
    box: Box | None = None
    voxels: Array | None = None


def plain_pieces(cloud: Cloud, rows: Array) -> list[Piece]:
    """These rows, for the scan coder alone."""
    runs = np.array_split(rows, -(-len(rows) // _PLAIN_ROWS)) if len(rows) else []
    return [Piece(cloud.take(run), run) for run in runs]


def sheets(header: Header, pieces: Sequence[Piece], tasks: Collection[Task]) -> list[Sheet]:
    """What is left of each piece that has anything left, once the models of these `tasks` have their part."""
    found = []
    for piece in pieces:
        if fields := header.other_fields(tasks if piece.box else ()):
            listed = header.order == order.LISTED
            columns = [piece.table[name] for name, _ in fields[: len(fields) - listed]]
            columns += [piece.places.astype(np.int64)] * listed
            found.append(Sheet(fields, columns, piece.voxels))
    return found


def assemble(header: Header, pieces: Sequence[Piece], models: Mapping[Task, Coded | None]) -> bytes:
    """Pieces with a box come first. The fields model has a payload for each of `sheets`."""
    coded = {task: one for task, one in sorted(models.items()) if one}
    waiting = {task: iter(one.payloads) for task, one in coded.items()}

    def chunk(piece: Piece) -> Chunk:
        tasks: list[Task] = [task for task in coded if task != Task.FIELDS and piece.box]
        tasks += [Task.FIELDS] if header.other_fields(tasks) else []
        payloads = [next(waiting[task]) if task in tasks else None for task in coded]
        places = [piece.places.astype(np.int64)] if header.order == order.LISTED else []
        return Chunk(len(piece.table), piece.box, payloads, checksum([*piece.table.fields.values(), *places]))

    sections = [Section(task, one.model, one.shared) for task, one in coded.items()]
    return Stream(header, sections, list(map(chunk, pieces))).to_bytes()
