"""The `dataset` and `pipeline` sections of a config. The defaults are the paper's for KITTI."""

from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Literal, Self

from msgspec import Meta

from o3d_nir.errors import UsageError
from o3d_nir.points2pix.networks.design import Count, Positive, Share, Weight
from o3d_nir.points2pix.networks.gan import Optimizer

Split = Literal["train", "val"]
Natural = Annotated[int, Meta(ge=0, lt=1 << 62)]

MOST_SLIP = 0.1


@dataclass(frozen=True)
class Framing:
    """A crop is `side` pixels of the photograph, or with `scale`, that many times the box's longer side.

    Its centre lies up to `shift` of its side from the box's. `seed` draws the crops that are scored.
    """

    side: Count = 256
    scale: tuple[Positive, Positive] | None = None
    shift: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    seed: Natural = 0

    def __post_init__(self) -> None:
        if self.scale and not 0.1 <= self.scale[0] <= self.scale[1] <= 10:
            raise UsageError("dataset.crop.scale must be a rising pair between 0.1 and 10")


@dataclass(frozen=True)
class TrainFilters:
    """Filters that differ for the training split."""

    classes: tuple[str, ...] | None = None
    min_points: Count | None = None
    max_occlusion: Natural | None = None
    max_truncation: Weight | None = None


@dataclass(frozen=True)
class DataSettings:
    """`depth_range` bounds the distance from the camera to an object's points, on average, in metres."""

    name: str = "KITTIObjects"
    dataset_path: str | None = None
    cache_dir: str = "./logs/cache"
    classes: Annotated[tuple[str, ...], Meta(min_length=1)] = ("Car",)
    min_points: Count = 700
    max_occlusion: Natural = 1
    max_truncation: Weight = 0.3
    depth_range: tuple[Weight, Positive] = (0.0, 60.0)
    train: TrainFilters = TrainFilters()
    crop: Framing = Framing()
    val_split: Natural = 3712
    val_share: Share | None = None
    frames: Count = 80

    def of(self, split: Split) -> Self:
        """These settings, with the filters that hold for one split."""
        given = {key: value for key, value in asdict(self.train).items() if value is not None}
        return replace(self, **given) if split == "train" else self


@dataclass(frozen=True)
class ModelSettings:
    """The keys of the `model` section that are no part of its design. `seed` draws the initial weights."""

    name: Literal["Points2Pix"] = "Points2Pix"
    ckpt_path: str | None = None
    seed: Natural = 0


@dataclass(frozen=True)
class Augmentation:
    """The most by which a training crop is changed.

    `thinning` is the share of its points that may go, and `slip` the error of the lens. `transplant` is the
    chance that the object gets another's surroundings, so that it cannot be recognised by its border.
    """

    flip: bool = False
    color: Share = 0.0
    reflectance: Share = 0.0
    thinning: Share = 0.0
    transplant: Annotated[float, Meta(ge=0, le=1)] = 0.0
    slip: Annotated[float, Meta(ge=0, le=MOST_SLIP)] = 0.0


@dataclass(frozen=True)
class DetectorSettings:
    """`model` is a name on the Hugging Face hub, or a folder. `cfg` and `weights` are Darknet's files.

    `labels` gives the detector's names for a class of the data set, where they are not the usual ones.
    """

    name: Literal["detr", "yolo"] = "detr"
    model: str = "facebook/detr-resnet-50"
    cfg: str | None = None
    weights: str | None = None
    names: str | None = None
    size: Annotated[int, Meta(ge=32, le=2048, multiple_of=32)] = 512
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Scoring:
    """`voxel_sizes` also scores the objects of scans that were compressed on each of these grids.

    `compare` names other runs' scores.json, whose curves are drawn beside this run's.
    """

    confidences: Annotated[tuple[Share, ...], Meta(min_length=1)] = (0.3, 0.5, 0.7)
    match_iou: Annotated[float, Meta(gt=0, le=1)] = 0.5
    backgrounds: Natural = 10
    controls: bool = True
    voxel_sizes: tuple[Positive, ...] = ()
    compare: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    """The keys of the `pipeline` section that decide the weights. A checkpoint records them."""

    seed: Natural = 0
    max_epochs: Count = 100
    batch_size: Count = 1
    mixed_precision: bool = True
    optimizer: Optimizer = Optimizer()  # noqa: RUF009 (it is frozen)
    augmentation: Augmentation = Augmentation()


@dataclass(frozen=True)
class RunSettings(Recipe):
    """The whole `pipeline` section."""

    name: str = "PointsToImage"
    main_log_dir: str = "./logs"
    train_sum_dir: str = "./train_log"
    device: str = "cpu"
    num_workers: Natural = 0
    save_ckpt_freq: Count = 5
    detector: DetectorSettings = DetectorSettings()
    scoring: Scoring = Scoring()
