"""Puts the models' bytes and the remaining columns into a container."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from o3d_nir.bitstream import order
from o3d_nir.bitstream.boxes import Box, Task
from o3d_nir.bitstream.container import Chunk, Header, Section, Stream, checksum
from o3d_nir.cloud import Array, Cloud
from o3d_nir.codecs.base import Coded, Columns, Parameters

_PLAIN_ROWS = 1 << 18


@dataclass(frozen=True)
class ChunkRows:
    """A chunk's rows as they must decode, and the `places` in the input that they came from.

    A piece with a box is coded by the models: the n-th such piece by their n-th payloads. It has
    `voxels` if a geometry model is among them.
    """

    table: Cloud
    places: Array
    box: Box | None = None
    voxels: Array | None = None


@dataclass(frozen=True)
class Draft:
    """A stream that has not been checked, with the parameters of its codecs."""

    stream: Stream
    parameters: Mapping[Task, Parameters]

    @cached_property
    def data(self) -> bytes:
        return self.stream.to_bytes()

    @property
    def size(self) -> int:
        return len(self.data)

    def size_of(self, task: Task) -> int:
        """The bytes of this task's model and payloads."""
        return sum(
            len(section.shared) + sum(len(chunk.payloads[i] or b"") for chunk in self.stream.chunks)
            for i, section in enumerate(self.stream.sections)
            if section.task == task
        )


def plain_chunks(cloud: Cloud, rows: Array) -> list[ChunkRows]:
    """These rows, for the scan coder alone."""
    runs = np.array_split(rows, -(-len(rows) // _PLAIN_ROWS)) if len(rows) else []
    return [ChunkRows(cloud.take(run), run) for run in runs]


def columns_left(header: Header, pieces: Sequence[ChunkRows], tasks: Collection[Task]) -> list[Columns]:
    """What is left of each piece that has anything left, once the models of these `tasks` have their part."""
    found = []
    for piece in pieces:
        if fields := header.other_fields(tasks if piece.box else ()):
            listed = header.order == order.LISTED
            columns = [piece.table[name] for name, _ in fields[: len(fields) - listed]]
            columns += [piece.places.astype(np.int64)] * listed
            found.append(Columns(fields, columns, piece.voxels))
    return found


def assemble(header: Header, pieces: Sequence[ChunkRows], models: Mapping[Task, Coded | None]) -> Draft:
    """Pieces with a box come first. The fields model has a payload for each of `columns_left`."""
    coded = {task: one for task, one in sorted(models.items()) if one}
    waiting = {task: iter(one.payloads) for task, one in coded.items()}

    def chunk(piece: ChunkRows) -> Chunk:
        tasks: list[Task] = [task for task in coded if task != Task.FIELDS and piece.box]
        tasks += [Task.FIELDS] if header.other_fields(tasks) else []
        payloads = [next(waiting[task]) if task in tasks else None for task in coded]
        places = [piece.places.astype(np.int64)] if header.order == order.LISTED else []
        return Chunk(len(piece.table), piece.box, payloads, checksum([*piece.table.fields.values(), *places]))

    sections = [Section(task, one.model, one.shared) for task, one in coded.items()]
    parameters = {task: one.parameters for task, one in coded.items() if one.parameters}
    return Draft(Stream(header, sections, list(map(chunk, pieces))), parameters)
