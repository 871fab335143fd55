"""A folder or an archive as a torch Dataset, with no Open3D."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from o3d_nir import formats
from o3d_nir.batch.archive import find_clouds
from o3d_nir.decoder.opening import open_stream
from o3d_nir.decoder.request import Request
from o3d_nir.files import PathLike, dataset_folder, is_nir, without_nir
from o3d_nir.samples import to_sample


class CloudDataset(Dataset[dict[str, Any]]):
    """An item has a cloud's `name`, and as tensors its `point`, `origin`, `label`, and any `feat` and
    `intensity`.
    """

    def __init__(self, folder: PathLike, pattern: str, label_field: str) -> None:
        self.folder, self.label_field = dataset_folder(folder).absolute(), label_field
        self.paths: list[Path] = find_clouds(self.folder, pattern)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.paths[index]
        if is_nir(path):
            with open_stream(path) as stream:
                cloud = Request().decode_all(stream)
        else:
            cloud = formats.read(path, points_only=True)
        sample = to_sample(cloud, self.label_field)
        arrays = {key: sample.get(key) for key in ("point", "feat", "intensity", "label")}
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items() if array is not None}
        origin = torch.tensor(sample["origin"], dtype=torch.float64)
        return {"name": without_nir(path.relative_to(self.folder)), "origin": origin, **tensors}

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
        """For a DataLoader, since clouds differ in size: a list for each key that all have."""
        return {key: [item[key] for item in items] for key in items[0] if all(key in item for item in items)}
