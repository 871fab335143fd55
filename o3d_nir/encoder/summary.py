"""The figures of one encoding, taken from the stream's size and from what the decoder returned."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from o3d_nir.bitstream.container import Loss
from o3d_nir.bitstream.replica.files import Original

if TYPE_CHECKING:
    from o3d_nir.metrics import Comparison

DISTORTIONS = Loss.GEOMETRY | Loss.COLOR


@dataclass(frozen=True)
class Tally:
    """What was made of one cloud, whole or in tiles. `dropped` is as in `Encoded`."""

    size: int
    rows: int
    losses: Loss
    quality: Comparison | None
    dropped: int
    notes: tuple[str, ...]
    original: Original | None = None
    field_error: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Summary:
    bytes: int
    ratio: float | None  # the input file's size over the stream's; None if there was no file
    bits_per_point: float | None  # per input row; None for an empty cloud
    rows_in: int
    rows_out: int
    losses: tuple[str, ...]
    quality: Comparison | None  # None if positions and colours are exact, or no point is left
    seconds: float
    notes: tuple[str, ...]
    sha256: str | None = None  # of the input file, if it comes back byte for byte
    field_error: dict[str, float] = field(default_factory=dict)  # of each field whose values may have moved

    @classmethod
    def of(cls, made: Tally, rows_in: int, seconds: float) -> Self:
        rate = 8 * made.size / rows_in if rows_in else None
        dropped = [f"{made.dropped:,} rows with no finite position were left out."] if made.dropped else []
        notes = (*dropped, *made.notes)
        sha256 = made.original.sha256.hex() if made.original and made.original.is_repeated else None
        figures = made.size, None, rate, rows_in, made.rows, made.losses.names, made.quality
        return cls(*figures, seconds, notes, sha256, made.field_error)
