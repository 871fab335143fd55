"""A folder of point cloud files as an Open3D-ML dataset."""

from dataclasses import asdict, dataclass
from pathlib import Path, PurePath
from typing import Any

from o3d_nir import formats
from o3d_nir.config import build, check_keys
from o3d_nir.datasets.streams import RESULT_FOLDER, save_stream, stream_path
from o3d_nir.errors import InputError, UsageError
from o3d_nir.host import BaseDataset, BaseDatasetSplit, register
from o3d_nir.samples import Sample, to_sample

_SPLITS = ("train", "training", "val", "validation", "test", "testing", "all")


@dataclass(frozen=True)
class FolderSettings:
    name: str = "CloudFolder"
    pattern: str = "**/*"
    points_only: bool = False
    test_result_folder: str = RESULT_FOLDER


@register
class CloudFolder(BaseDataset):
    """Each cloud under `dataset_path` that matches `pattern`, named by its path there, less its suffix.

    Every split holds every cloud, since a codec is fitted to the very cloud that it compresses.
    """

    def __init__(self, dataset_path: str | Path | None = None, seed: Any = None, **keys: Any) -> None:
        settings = build(FolderSettings, keys, "dataset")
        if not dataset_path:
            raise UsageError("name the folder of clouds with --dataset_path, or dataset_path in the config")
        # The host's pipelines ask every dataset for `use_cache`. Their cache knows a cloud by its name alone.
        super().__init__(dataset_path=str(dataset_path), seed=seed, use_cache=False, **asdict(settings))
        self.files = _find_clouds(Path(self.cfg.dataset_path), settings.pattern)
        self.label_to_names = self.get_label_to_names()

    @staticmethod
    def get_label_to_names() -> dict[int, str]:
        return {0: "unlabeled"}

    def get_split(self, split: str) -> "CloudFolderSplit":
        return CloudFolderSplit(self, split)

    def get_split_list(self, split: str) -> list[str]:
        check_keys([split], _SPLITS, "split ")
        return [str(path) for path in self.files]

    def is_tested(self, attr: dict[str, Any]) -> bool:
        return stream_path(self, attr["name"]).exists()

    def save_test_result(self, results: Sample, attr: dict[str, Any]) -> None:
        """Store what `run_inference` returned."""
        save_stream(stream_path(self, attr["name"]), results["stream"])


class CloudFolderSplit(BaseDatasetSplit):
    def __len__(self) -> int:
        return len(self.path_list)

    def get_data(self, idx: int) -> Sample:
        return to_sample(formats.read(self.path_list[idx], points_only=self.cfg.points_only))

    def get_attr(self, idx: int) -> dict[str, Any]:
        path = self.path_list[idx]
        name = Path(path).relative_to(self.cfg.dataset_path).with_suffix("").as_posix()
        return {"idx": idx, "name": name, "path": path, "split": self.split}


def _find_clouds(folder: Path, pattern: str) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"dataset_path must be a folder, and {folder} is none")
    if not pattern or PurePath(pattern).anchor:
        raise UsageError(f"dataset.pattern must be relative to the folder, such as '*.ply', not {pattern!r}")
    clouds: dict[Path, Path] = {}
    for path in sorted(folder.glob(pattern)):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in formats.SUFFIXES and path.is_file() and not hidden:
            twin = clouds.setdefault(path.with_suffix(""), path)
            if twin != path:
                raise InputError(f"{twin} and {path} would share one result; choose with dataset.pattern")
    if not clouds:
        raise InputError(f"{folder} holds no {pattern} that ends in {', '.join(formats.SUFFIXES)}")
    return list(clouds.values())
