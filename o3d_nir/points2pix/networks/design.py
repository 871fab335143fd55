"""The `model` section of a config. The defaults are the paper's for KITTI, or else pix2pix's."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from o3d_nir.errors import UsageError
from o3d_nir.rendering import Backend

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Side = Annotated[int, Meta(ge=32, le=4096)]
# The widths are bounded so that a slip in a config, or a false header, cannot ask for any amount of memory.
Width = Annotated[int, Meta(ge=1, le=1024)]
PointWidth = Annotated[int, Meta(ge=1, le=4096)]
Norm = Literal["batch", "instance", "spectral", "none"]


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
    """One width a level, from the finest. The `refined` finest get another convolution on the way up.

    Instance normalisation is what pix2pix's batch normalisation comes to, with its batches of one picture.
    """

    widths: Annotated[tuple[Width, ...], Meta(min_length=3)] = (64, 128, 256, 512, 512, 512, 512, 512)
    refined: Annotated[int, Meta(ge=0)] = 0
    norm: Norm = "instance"
    dropout: Share = 0.5
    pointnet: Annotated[tuple[PointWidth, ...], Meta(min_length=2, max_length=8)] = (64, 128, 1024)


@dataclass(frozen=True)
class DiscriminatorDesign:
    """`conditional` gives it c2 and c3, as Eq. 9 does. Section 3.2 gives it the picture alone."""

    widths: tuple[Width, Width, Width, Width] = (64, 128, 256, 512)
    norm: Norm = "instance"
    conditional: bool = True


@dataclass(frozen=True)
class Design:
    """`overlay` combines c2 and c3 in one picture, as the paper does; otherwise each has three channels.

    `focus` is the share of each side of the networks' picture that goes to the object. With
    `close_up`, the discriminator and the structure loss see only the object's box, at that height and width.
    `background_weight` scales L1 outside that box. `average` is the memory of the averaged generator.
    `keep_border` fades c3 into the finished picture, since the focus leaves it few pixels.
    """

    variant: Literal["full", "unet", "pointnet"] = "full"
    size: Annotated[int, Meta(ge=1, le=4096)] = 256
    border: Count = 15
    num_points: Annotated[int, Meta(ge=1, le=1 << 20)] = 1024
    overlay: bool = True
    focus: Share = 0.0
    keep_border: bool = False
    projection: Projection = Projection()
    generator: GeneratorDesign = GeneratorDesign()
    discriminator: DiscriminatorDesign = DiscriminatorDesign()
    lambda_l1: Weight = 100.0
    lambda_gan: Weight = 1.0
    lambda_structure: Weight = 0.0
    close_up: tuple[Side, Side] | None = None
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
