"""Puts the models' bytes and the remaining columns into a container."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from o3d_nir.bitstream import columns, order
from o3d_nir.bitstream.container import Chunk, Header, Section, Stream, checksum
from o3d_nir.bitstream.interface import Box, Task
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.encoder.interface import Coded
from o3d_nir.threads import parallel_map

_PLAIN_ROWS = 1 << 19


@dataclass(frozen=True)
class Piece:
    """A chunk's rows as they must decode, and the `places` in the input that they came from.

    A piece with a box is coded by the models: the n-th such piece by their n-th payloads.
    """

    table: Cloud
    places: Array
    box: Box | None = None


def plain_pieces(cloud: Cloud, rows: Array) -> list[Piece]:
    """These rows, with no model."""
    runs = np.array_split(rows, -(-len(rows) // _PLAIN_ROWS)) if len(rows) else []
    return [Piece(cloud.take(run), run) for run in runs]


def assemble(
    header: Header, pieces: Sequence[Piece], geometry: Coded | None = None, color: Coded | None = None
) -> bytes:
    """Pieces with a box come first."""
    models = {task: coded for task, coded in ((Task.GEOMETRY, geometry), (Task.COLOR, color)) if coded}
    modelled = (AXES if geometry else ()) + (CHANNELS if color else ())
    place_type = order.place_type(sum(len(piece.table) for piece in pieces))

    def plain_payload(piece: Piece) -> bytes | None:
        plain = [
            column for name, column in piece.table.fields.items() if not (piece.box and name in modelled)
        ]
        plain += [piece.places.astype(place_type)] if header.order == order.LISTED else []
        return columns.encode(plain) if plain else None

    sections = [Section(task, coded.model, coded.shared) for task, coded in models.items()]
    payloads = [
        [coded.payloads[i] if piece.box else None for coded in models.values()]
        for i, piece in enumerate(pieces)
    ]
    plain = parallel_map(plain_payload, pieces)
    if any(plain):
        sections.append(Section(Task.FIELDS, columns.MODEL))
        payloads = [[*others, payload] for others, payload in zip(payloads, plain, strict=True)]
    chunks = [
        Chunk(len(piece.table), piece.box, own, checksum(piece.table.fields.values()))
        for piece, own in zip(pieces, payloads, strict=True)
    ]
    return Stream(header, sections, chunks).to_bytes()
