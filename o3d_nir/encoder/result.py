"""What the encoder hands back."""

from dataclasses import dataclass

from o3d_nir.cloud import Cloud


@dataclass(frozen=True)
class Encoded:
    """A stream, and the cloud that the decoder made of it.

    `notes` are sentences for the user: a grid that was chosen, rows that were left out, the price of order.
    """

    data: bytes
    decoded: Cloud
    notes: tuple[str, ...] = ()
