"""The figures of one encoding, taken from the stream's size and from what the decoder returned."""

from dataclasses import dataclass

from o3d_nir.bitstream.info import describe
from o3d_nir.cloud import Cloud
from o3d_nir.encoder.result import Encoded
from o3d_nir.metrics import Comparison, compare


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


def summarize(cloud: Cloud, encoded: Encoded, seconds: float, input_bytes: int | None = None) -> Summary:
    size, losses = len(encoded.data), describe(encoded.data).losses
    distorted = {"geometry", "color"} & set(losses) and len(encoded.decoded)
    return Summary(
        bytes=size,
        ratio=None if input_bytes is None else input_bytes / size,
        bits_per_point=8 * size / len(cloud) if len(cloud) else None,
        rows_in=len(cloud),
        rows_out=len(encoded.decoded),
        losses=losses,
        quality=compare(cloud, encoded.decoded, d2=False) if distorted else None,
        seconds=seconds,
        notes=encoded.notes,
    )
