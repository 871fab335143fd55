"""The `model` section of a config. The defaults are the paper's for KITTI, or pix2pix's where it is silent."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from o3d_nir.errors import UsageError
from o3d_nir.rendering import Backend

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Norm = Literal["batch", "instance", "none"]


@dataclass(frozen=True)
class Projection:
    """How c2 is drawn. Lengths are in metres, and `point_radius` is in degrees.

    Eq. 8 divides the depth by `max_depth`. With `relative_depth`, green spans that far to either side of the
    object's mean depth instead. With `height`, red spans that far above the object's lowest point.
    """

    min_depth: Weight = 0.1
    max_depth: Positive = 60.0
    reflectance: bool = True
    relative_depth: Positive | None = None
    height: Positive | None = None
    point_radius: Annotated[float, Meta(ge=0, le=10)] = 0.0
    backend: Backend = "torch"


@dataclass(frozen=True)
class GeneratorDesign:
    """One width a level, from the finest. The first `refined` levels get another convolution on the way up."""

    widths: Annotated[tuple[Count, ...], Meta(min_length=3)] = (64, 128, 256, 512, 512, 512, 512, 512)
    refined: Annotated[int, Meta(ge=0)] = 0
    norm: Norm = "batch"
    dropout: Share = 0.5
    pointnet: Annotated[tuple[Count, ...], Meta(min_length=2)] = (64, 128, 1024)


@dataclass(frozen=True)
class DiscriminatorDesign:
    """`conditional` gives it c2 and c3, as Eq. 9 does. Section 3.2 gives it the picture alone."""

    widths: tuple[Count, Count, Count, Count] = (64, 128, 256, 512)
    norm: Norm = "instance"
    conditional: bool = True


@dataclass(frozen=True)
class Design:
    """`overlay` combines c2 and c3 in one picture, as the paper does; otherwise each has three channels."""

    variant: Literal["full", "unet", "pointnet"] = "full"
    size: Annotated[int, Meta(ge=1, le=4096)] = 256
    border: Count = 15
    num_points: Annotated[int, Meta(ge=1, le=1 << 20)] = 1024
    overlay: bool = True
    projection: Projection = Projection()
    generator: GeneratorDesign = GeneratorDesign()
    discriminator: DiscriminatorDesign = DiscriminatorDesign()
    lambda_l1: Weight = 100.0
    lambda_features: Weight = 0.0
    background_weight: Weight = 1.0
    average: Share = 0.0

    def __post_init__(self) -> None:
        if not 32 <= self.resolution <= self.size:
            raise UsageError(
                f"{len(self.generator.widths)} generator widths make pictures of {self.resolution} pixels, "
                f"which must lie between 32 and model.size, {self.size}"
            )
        if 2 * self.border >= self.size:
            raise UsageError(f"a border of {self.border} leaves nothing to generate in {self.size} pixels")
        if self.projection.min_depth >= self.projection.max_depth:
            raise UsageError("model.projection.min_depth must be less than max_depth")

    @property
    def resolution(self) -> int:
        """The side at which the networks work. Each level halves it, down to one pixel."""
        return 2 ** len(self.generator.widths)

    @property
    def channels(self) -> int:
        """Those of c2 and c3 together."""
        return 3 if self.overlay else 6
