"""The clouds of any dataset's split as the codec needs them, and where their .nir files go."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from o3d_nir import api
from o3d_nir.batch.survey import is_huge_file
from o3d_nir.batch.training import first_rows
from o3d_nir.cloud import Cloud
from o3d_nir.encoder.options import Options
from o3d_nir.errors import InputError
from o3d_nir.files import without_nir
from o3d_nir.samples import from_sample

RESULT_FOLDER = "./test"

# Their loaders crop, round or remap, so the files themselves are read. Each has what its folder holds.
_FILED = {
    "CloudFolder": "clouds",
    "KITTI": "training/velodyne/*.bin",
    "SemanticKITTI": "dataset/sequences/*/velodyne/*.bin",
    "Semantic3D": "*.txt",
}


@dataclass(frozen=True)
class Scan:
    """With a `path`, which is absolute, `name` is that file's within the dataset's folder, less any .nir."""

    split: Any
    index: int
    name: str
    path: Path | None

    @property
    def is_huge(self) -> bool:
        return bool(self.path and self.path.is_file() and is_huge_file(self.path))

    def source(self) -> Path | Cloud:
        return self.path or self.cloud()

    def cloud(self) -> Cloud:
        return api.read(self.path) if self.path else from_sample(self.split.get_data(self.index))

    def start(self, options: Options) -> Cloud:
        """As many of its rows as training needs."""
        return first_rows(self.path, options) if self.path else self.cloud()

    def companions(self) -> dict[str, Path]:
        """By their names, the other files that the dataset's loader needs for this scan."""
        if not (self.path and "KITTI" in _lineage(self.split.dataset)):
            return {}
        frame, root = Path(self.name), self.path.parents[2]
        names = (f"{frame.parts[0]}/{folder}/{frame.stem}.txt" for folder in ("calib", "label_2"))
        return {name: root / name for name in names if (root / name).is_file()}


def list_scans(dataset: Any, split_name: str) -> list[Scan]:
    """Sorted by name, as a folder's files are for `o3d-nir encode`."""
    split, filed = dataset.get_split(split_name), _FILED.keys() & _lineage(dataset)
    scans = []
    for index in range(len(split)):
        attr = split.get_attr(index)
        path = Path(attr["path"]) if filed else None
        name = without_nir(path.relative_to(dataset.cfg.dataset_path)) if path else attr["name"]
        if not Path(name).name.startswith("."):  # SemanticKITTI's loader lists .DS_Store too
            scans.append(Scan(split, index, name, path.absolute() if path else None))
    if not scans:
        held = f", which must hold {_FILED[min(filed)]}," if filed else ""
        raise InputError(
            f"{dataset.name} is empty in the split {split_name}; check dataset_path{held} and test_on"
        )
    repeated, count = Counter(scan.name for scan in scans).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} clouds of {dataset.name} are named {repeated}; rename them")
    return sorted(scans, key=lambda scan: scan.name)


def result_folder(dataset: Any) -> Path:
    """Where Open3D-ML puts a dataset's results."""
    return Path(dataset.cfg.get("test_result_folder", RESULT_FOLDER), dataset.name)


def _lineage(dataset: Any) -> set[str]:
    """By name, since Open3D-ML has a second set of classes when OPEN3D_ML_ROOT is set."""
    return {cls.__name__ for cls in type(dataset).__mro__}
