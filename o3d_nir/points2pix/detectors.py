"""The object detectors that judge the pictures. Any other is a class with `names` and `__call__`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from o3d_nir import extras
from o3d_nir.cloud import Array
from o3d_nir.errors import InputError, UsageError
from o3d_nir.points2pix.frames import read_rows
from o3d_nir.points2pix.pictures import resized
from o3d_nir.points2pix.settings import DetectorSettings

_COCO_NAMES: dict[str, Sequence[str]] = {
    **dict.fromkeys(("pedestrian", "cyclist", "person_sitting"), ("person",)),
    **dict.fromkeys(("table", "desk"), ("dining table", "diningtable")),
    "van": ("car", "truck"),
    "tram": ("train",),
    "sofa": ("couch", "sofa"),
}
# The places in Darknet's coco.names of the classes that KITTI and SUN RGB-D share with COCO.
_DARKNET_NAMES = {
    0: "person",
    2: "car",
    6: "train",
    7: "truck",
    56: "chair",
    57: "sofa",
    59: "bed",
    60: "diningtable",
    61: "toilet",
}
_IMAGENET_MEAN, _IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
_RESNET_NAMES = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{rf"model\.layer{n + 1}\.": f"model.encoder.stages.{n}.layers." for n in range(4)},
    **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
    **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}
"""From timm's names to those of transformers' own ResNet, since timm needs torchvision."""


class Detection(NamedTuple):
    """`box` is left, top, right, bottom, in the pixels of the picture that was given."""

    label: str
    confidence: float
    box: Array


class Detector(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """The classes that it knows."""

    def __call__(self, picture: Array) -> list[Detection]:
        """All that it sees in a square (side, side, 3) uint8 RGB picture, however unsure."""


class Detr:
    """DETR with a ResNet-50, through transformers. It runs in float32, so that machines agree."""

    def __init__(self, settings: DetectorSettings, device: torch.device) -> None:
        extras.require("detector", "scoring")
        from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

        class Model(DetrForObjectDetection):
            _keys_to_ignore_on_load_unexpected = ["num_batches_tracked"]  # noqa: RUF012 (or it reports them)

        try:
            keys, _ = DetrConfig.get_config_dict(settings.model)
            keys |= {
                "backbone": None,
                "backbone_config": ResNetConfig.from_dict({"out_features": ["stage4"]}),
            }
            loaded: Any = Model.from_pretrained(
                settings.model,
                config=DetrConfig(**keys),
                key_mapping=_RESNET_NAMES,
                use_safetensors=True,
                output_loading_info=True,
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"cannot load the detector {settings.model}: {str(error).splitlines()[0]}"
            ) from error
        model, report = loaded
        if report["missing_keys"] or keys.get("dilation"):
            raise InputError(f"the detector {settings.model} is not a DETR on a plain ResNet-50")
        self.model = model.to(device, memory_format=torch.channels_last).eval()
        self.names = [model.config.id2label[index] for index in range(model.config.num_labels)]
        self.size, self.device = settings.size, device

    @torch.no_grad()
    def __call__(self, picture: Array) -> list[Detection]:
        pixels = (torch.from_numpy(resized(picture, self.size)) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
        output = self.model(pixels[None].permute(0, 3, 1, 2).to(self.device))
        confidences, classes = output.logits[0].float().softmax(1)[:, :-1].max(1)  # the last is "no object"
        boxes = _corners(output.pred_boxes[0].float().cpu().numpy(), len(picture))
        return list(
            map(Detection, (self.names[index] for index in classes), confidences.tolist(), boxes, strict=True)
        )


class Yolo:
    """YOLOv3 from Darknet's files, through OpenCV."""

    def __init__(self, settings: DetectorSettings) -> None:
        extras.require("yolo", "YOLOv3")
        import cv2

        if not settings.cfg or not settings.weights:
            raise UsageError("YOLOv3 needs pipeline.detector.cfg and pipeline.detector.weights")
        for path in (settings.cfg, settings.weights):
            if not Path(path).is_file():
                raise InputError(f"the detector's file {path} is missing")
        self.size = settings.size
        try:
            self.network = cv2.dnn.readNetFromDarknet(settings.cfg, settings.weights)
            classes = self._rows(np.zeros((1, 1, 3), np.uint8)).shape[1] - 5
        except cv2.error as error:
            raise InputError(f"{settings.cfg} and {settings.weights} are not a Darknet network") from error
        self.names = [_DARKNET_NAMES.get(index, f"class {index}") for index in range(80)]
        if settings.names:
            self.names = [" ".join(row) for row in read_rows(Path(settings.names))]
        if classes != len(self.names):
            raise UsageError(f"{settings.cfg} has {classes} classes; list as many in pipeline.detector.names")

    def __call__(self, picture: Array) -> list[Detection]:
        import cv2

        rows = self._rows(picture)
        # OpenCV has multiplied each class's probability by the objectness.
        confidences, classes = rows[:, 5:].max(1), rows[:, 5:].argmax(1)
        boxes = _corners(rows[:, :4], len(picture))
        sized = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)
        kept = cv2.dnn.NMSBoxesBatched(sized.tolist(), confidences.tolist(), classes.tolist(), 0.01, 0.45)
        return [Detection(self.names[classes[row]], float(confidences[row]), boxes[row]) for row in kept]

    def _rows(self, picture: Array) -> Array:
        self.network.setInput(resized(picture, self.size).transpose(2, 0, 1)[None] / np.float32(255))
        return np.concatenate(self.network.forward(self.network.getUnconnectedOutLayersNames()))


def labels_of(kind: str, given: Mapping[str, Sequence[str]]) -> set[str]:
    """The detector's classes that count as finding an object of a data set's class."""
    known = _COCO_NAMES | {key.lower(): names for key, names in given.items()}
    return set(known.get(kind.lower(), (kind.lower(),)))


def load_detector(settings: DetectorSettings, device: torch.device) -> Detector:
    return Yolo(settings) if settings.name == "yolo" else Detr(settings, device)


def _corners(boxes: Array, side: int) -> Array:
    """From centres and sizes that are shares of the picture."""
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.concatenate([centres - halves, centres + halves], 1).clip(0, 1) * side
