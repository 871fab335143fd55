"""A folder of point cloud files, or of their .nir files, as an Open3D-ML dataset."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from o3d_nir import api
from o3d_nir.batch.archive import find_clouds, matches
from o3d_nir.config import build, check_keys
from o3d_nir.datasets.scans import RESULT_FOLDER, result_folder
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import atomic_output, dataset_folder, without_nir
from o3d_nir.formats.columns import LABEL
from o3d_nir.host.registry import BaseDataset, BaseDatasetSplit, register
from o3d_nir.samples import Sample, to_sample

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "all": "all",
}


@dataclass(frozen=True)
class FolderSettings:
    """The last three keys are for the host's segmentation pipeline."""

    name: str = "CloudFolder"
    pattern: str = "*"
    splits: dict[Literal["train", "val", "test"], str] = field(default_factory=dict)
    points_only: bool = False
    label_field: str | None = None
    test_result_folder: str = RESULT_FOLDER
    class_weights: tuple[float, ...] = ()
    steps_per_epoch_train: int | None = None
    steps_per_epoch_valid: int | None = None


@register
class CloudFolder(BaseDataset):
    """The clouds under `dataset_path`, each named by its path there, less any .nir.

    Without `splits`, every split holds every cloud, since a codec is fitted to the cloud that it compresses.
    """

    feat_is_color = True

    def __init__(self, dataset_path: str | Path | None = None, seed: Any = None, **keys: Any) -> None:
        self.settings = settings = build(FolderSettings, keys, "dataset")
        folder = str(dataset_folder(dataset_path))
        # The host's pipelines ask every dataset for `use_cache`. Their cache knows a cloud by its name alone.
        super().__init__(dataset_path=folder, seed=seed, use_cache=False, **asdict(settings))
        self.files = find_clouds(Path(folder), settings.pattern)
        self.label_to_names = self.get_label_to_names()

    @staticmethod
    def get_label_to_names() -> dict[int, str]:
        return {0: "unlabeled"}

    def get_split(self, split: str) -> CloudFolderSplit:
        return CloudFolderSplit(self, split)

    def get_split_list(self, split: str) -> list[str]:
        check_keys([split], _SPLITS, "split ")
        patterns: dict[Any, str] = self.settings.splits
        if not patterns or split == "all":
            return list(map(str, self.files))
        if not (pattern := patterns.get(_SPLITS[split])):
            raise UsageError(f"dataset.splits has no pattern for {_SPLITS[split]}; add one")
        root = self.cfg.dataset_path
        if not (paths := [str(path) for path in self.files if matches(path.relative_to(root), pattern)]):
            raise InputError(f"{root} holds no cloud that matches {pattern}; check dataset.splits")
        return paths

    def is_tested(self, attr: dict[str, Any]) -> bool:
        return any((result_folder(self) / f"{attr['name']}{end}").exists() for end in (".nir", ".npy"))

    def save_test_result(self, results: Sample, attr: dict[str, Any]) -> None:
        """Store what `run_inference` returned: a stream as .nir, or a stock model's labels as .npy."""
        is_stream = "stream" in results
        path = result_folder(self) / f"{attr['name']}{'.nir' if is_stream else '.npy'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_output(path, force=not is_stream) as file:
            if is_stream:
                file.write(results["stream"])
            else:
                np.save(file, results["predict_labels"], allow_pickle=False)


class CloudFolderSplit(BaseDatasetSplit):
    def __len__(self) -> int:
        return len(self.path_list)

    def get_data(self, idx: int) -> Sample:
        path, settings = self.path_list[idx], self.dataset.settings
        cloud = api.read(path, points_only=settings.points_only)
        if settings.label_field and settings.label_field not in cloud.fields:
            raise InputError(f"{path} has no field {settings.label_field}, only {', '.join(cloud.fields)}")
        return to_sample(cloud, settings.label_field or LABEL)

    def get_attr(self, idx: int) -> dict[str, Any]:
        path = self.path_list[idx]
        name = without_nir(Path(path).relative_to(self.cfg.dataset_path))
        return {"idx": idx, "name": name, "path": path, "split": self.split}
