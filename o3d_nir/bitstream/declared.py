"""What a stream promises of each field of its rows."""

from dataclasses import dataclass

from o3d_nir.bitstream.container import Header, Loss
from o3d_nir.bitstream.field_errors import FieldErrors
from o3d_nir.cloud import AXES, CHANNELS, Cloud


@dataclass(frozen=True)
class Declared:
    """A stream's losses, field by field."""

    header: Header
    errors: FieldErrors

    @property
    def keeps_order(self) -> bool:
        return Loss.ROW_ORDER not in self.header.losses

    @property
    def is_resampled(self) -> bool:
        return Loss.GEOMETRY in self.header.losses and not self.header.max_error

    @property
    def distorted(self) -> tuple[str, ...]:
        """The fields that a model or a grid has changed. Rows that merge get their mean colour."""
        losses = self.header.losses
        return AXES * (Loss.GEOMETRY in losses) + CHANNELS * (Loss.COLOR in losses or self.is_resampled)

    @property
    def bounds(self) -> dict[str, float]:
        """Those that hold between a decoded row and one original row."""
        return {name: bound for name, bound in self.errors.bounds.items() if name not in self.distorted}

    @property
    def exact(self) -> list[str]:
        return [name for name in self.header.dtypes if name not in (*self.distorted, *self.errors.bounds)]

    def fits(self, cloud: Cloud) -> bool:
        """Whether it has all the stream's fields."""
        return cloud.fields.keys() >= self.header.dtypes.keys()
