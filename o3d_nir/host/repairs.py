"""Mends, in this process, the parts of Open3D-ML 0.20.0 that fail beside the libraries that it installs."""

import sys
from types import SimpleNamespace
from typing import Any

import open3d
import pandas
from open3d.ml import datasets, vis
from open3d.ml.torch import pipelines
from torch.utils.data import DataLoader


def repair() -> None:
    for dataset in (datasets.Semantic3D, datasets.S3DIS):
        vars(sys.modules[dataset.__module__])["pd"] = SimpleNamespace(read_csv=_read_csv)
    for pipeline in (pipelines.SemanticSegmentation, pipelines.ObjectDetection):
        vars(sys.modules[pipeline.__module__])["DataLoader"] = _data_loader
    _mend_all_split(datasets.Semantic3D)
    _mend_visualizer(vis.Visualizer)


def _read_csv(path: str, delim_whitespace: bool = False, **keys: Any) -> Any:
    """pandas 3 has no `delim_whitespace`."""
    return pandas.read_csv(path, **keys, **({"sep": r"\s+"} if delim_whitespace else {}))


def _data_loader(*arguments: Any, worker_init_fn: Any = None, **keys: Any) -> DataLoader:
    """The host's way to seed a worker overflows under numpy 2. torch seeds numpy in each worker anyway."""
    return DataLoader(*arguments, **keys)


def _mend_all_split(semantic3d: Any) -> None:
    """The host joins the splits with +, though they are arrays."""
    stock = semantic3d.get_split_list

    def get_split_list(self: Any, split: str) -> Any:
        if split == "all":
            return [*self.val_files, *self.train_files, *self.test_files]
        return stock(self, split)

    semantic3d.get_split_list = get_split_list


def _mend_visualizer(visualizer: Any) -> None:
    update_cloud, init_dataset = visualizer._update_point_cloud, visualizer._init_dataset

    def _update_point_cloud(self: Any, name: str, cloud: Any, material: Any) -> None:
        """A scene refuses to add a cloud with the visualizer's own attribute, but takes it as an update."""
        scene = self._3d.scene
        if not (self._dont_update_geometry or cloud.is_empty() or scene.has_geometry(name)):
            scene.add_geometry(name, open3d.t.geometry.PointCloud(cloud.point.positions), material)
        update_cloud(self, name, cloud, material)

    def _init_dataset(self: Any, dataset: Any, split: str, indices: Any) -> None:
        """The host knows by a fixed list of class names whose `feat` is colour."""
        init_dataset(self, dataset, split, indices)
        if getattr(dataset, "feat_is_color", False):
            self._objects._attr_rename["feat"] = "colors"

    visualizer._update_point_cloud, visualizer._init_dataset = _update_point_cloud, _init_dataset
