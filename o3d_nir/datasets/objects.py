"""Data sets of labelled frames with their photographs, for Points2Pix."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from o3d_nir.config import build, check_keys
from o3d_nir.host.registry import KITTI, BaseDataset, BaseDatasetSplit, KITTISplit, register
from o3d_nir.points2pix.experiment import SOURCES
from o3d_nir.points2pix.frames import Source
from o3d_nir.points2pix.pictures import write_png
from o3d_nir.points2pix.settings import DataSettings, Split
from o3d_nir.points2pix.subjects import select
from o3d_nir.samples import Sample, to_sample

# The benchmarks' own test frames have no labels, so no objects can be cut from them.
_SPLITS: dict[str, tuple[Split, ...]] = {
    **dict.fromkeys(("train", "training"), ("train",)),
    **dict.fromkeys(("val", "validation", "test", "testing"), ("val",)),
    "all": ("train", "val"),
}


class ObjectFrames(BaseDataset):
    """Takes the keys of `DataSettings`. A sample is a frame, with its `image`, `camera` and `objects`."""

    def __init__(
        self,
        dataset_path: str | Path | None = None,
        test_result_folder: str = "./test",
        seed: Any = None,
        rank: int = 0,
        **keys: Any,
    ) -> None:
        """run_pipeline.py passes `seed` and `rank` to every data set. `crop.seed` draws the scored crops."""
        given = {"name": type(self).__name__, "dataset_path": dataset_path and str(dataset_path), **keys}
        self.settings = build(DataSettings, given, "dataset")
        check_keys([self.settings.name], SOURCES, "dataset ")
        own = {**asdict(self.settings), "dataset_path": self.settings.dataset_path or ""}
        super().__init__(**own, test_result_folder=test_result_folder, seed=seed, use_cache=False)
        self.label_to_names = self.get_label_to_names()

    @cached_property
    def source(self) -> Source:
        """Opened when a frame is needed, since `dataset_path` may hold cached objects alone."""
        return SOURCES[self.settings.name](self.settings)

    def get_split(self, split: str) -> ObjectFramesSplit:
        return ObjectFramesSplit(self, split)

    def get_split_list(self, split: str) -> list[str]:
        """Each frame's scan, or its name if it has no file."""
        check_keys([split], _SPLITS, "split ")
        names = (name for part in _SPLITS[split] for name in self.source.names(part))
        return [str(next(iter(self.source.files(name)), name)) for name in names]

    def is_tested(self, attr: dict[str, Any]) -> bool:
        return any(self._results.glob(f"{attr['name']}-*.png"))

    def save_test_result(self, results: Sample, attr: dict[str, Any]) -> None:
        """Store what `run_inference` returned."""
        self._results.mkdir(parents=True, exist_ok=True)
        for name, image in zip(results["names"], results["images"], strict=True):
            write_png(self._results / f"{name}.png", image)

    @property
    def _results(self) -> Path:
        return Path(self.cfg.test_result_folder, self.name)


class ObjectFramesSplit(BaseDatasetSplit):
    def __len__(self) -> int:
        return len(self.path_list)

    def get_data(self, idx: int) -> Sample:
        frame = self.dataset.source.read(Path(self.path_list[idx]).stem)
        filters = self.dataset.settings.of(_SPLITS[self.split][-1])
        return {
            **to_sample(frame.scan),
            "image": frame.picture,
            "camera": frame.camera,
            "objects": list(select(frame, filters)),
            "framing": filters.crop,
        }

    def get_attr(self, idx: int) -> dict[str, Any]:
        path = self.path_list[idx]
        return {"idx": idx, "name": Path(path).stem, "path": path, "split": self.split}


@register
class KITTIObjects(ObjectFrames, KITTI):
    """Open3D-ML's KITTI, with the photographs and the splits of ImageSets."""

    def get_split(self, split: str) -> KITTIObjectsSplit:
        return KITTIObjectsSplit(self, split)


class KITTIObjectsSplit(ObjectFramesSplit, KITTISplit):
    def get_data(self, idx: int) -> Sample:
        """The stock loader's keys are as it gives them."""
        own = super().get_data(idx)
        return {
            **{key: own[key] for key in ("image", "camera", "objects", "framing")},
            **KITTISplit.get_data(self, idx),
        }


@register
class SunRGBDObjects(ObjectFrames):
    """SUN RGB-D, read from sunrgbd_trainval."""

    @staticmethod
    def get_label_to_names() -> dict[int, str]:
        return dict(enumerate(("chair", "table", "desk", "pillow", "sofa", "garbage_bin")))


@register
class ProceduralObjects(ObjectFrames):
    """Toy cars, which need no files."""

    @staticmethod
    def get_label_to_names() -> dict[int, str]:
        return {0: "Car"}
