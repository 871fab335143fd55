"""Mends, in this process, the parts of Open3D-ML 0.20.0 that fail beside the libraries that it installs."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import open3d
import pandas
from open3d.ml import datasets, vis
from open3d.ml.torch import pipelines
from torch.utils.data import DataLoader

Stock = Callable[..., Any]

_REDRAW_TICKS = 600  # of 10 ms or more


def repair() -> None:
    for dataset in (datasets.Semantic3D, datasets.S3DIS):
        vars(sys.modules[dataset.__module__])["pd"] = SimpleNamespace(read_csv=_read_csv)
    for pipeline in (pipelines.SemanticSegmentation, pipelines.ObjectDetection):
        vars(sys.modules[pipeline.__module__])["DataLoader"] = _data_loader
    _wrap(datasets.Semantic3D, "get_split_list", _all_split)
    _wrap(datasets.SemanticKITTI, "__init__", _name_sequences)
    for mend in (_update_point_cloud, _get_material, _on_datasource_changed, _init_dataset, _load_geometries):
        _wrap(vis.Visualizer, mend.__name__, mend)


def _wrap(cls: type, method: str, mend: Callable[..., Any]) -> None:
    stock = getattr(cls, method)
    setattr(cls, method, wraps(stock)(lambda *arguments, **keys: mend(stock, *arguments, **keys)))


def _read_csv(path: str, delim_whitespace: bool = False, **keys: Any) -> Any:
    """pandas 3 has no `delim_whitespace`."""
    return pandas.read_csv(path, **keys, **({"sep": r"\s+"} if delim_whitespace else {}))


def _data_loader(*arguments: Any, worker_init_fn: Any = None, **keys: Any) -> DataLoader:
    """The host's way to seed a worker overflows under numpy 2. torch seeds numpy in each worker anyway."""
    return DataLoader(*arguments, **keys)


def _all_split(stock: Stock, dataset: Any, split: str) -> Any:
    """The host joins the splits with +, though they are arrays."""
    if split == "all":
        return [*dataset.val_files, *dataset.train_files, *dataset.test_files]
    return stock(dataset, split)


def _name_sequences(stock: Stock, dataset: Any, *arguments: Any, **keys: Any) -> None:
    """YAML reads the sequence 07 as a number, and 08 as text."""
    lists = {key: value for key, value in keys.items() if key.endswith("_split") and isinstance(value, list)}
    named = {key: [str(name).zfill(2) for name in names] for key, names in lists.items()}
    stock(dataset, *arguments, **(keys | named))
    # Few users have all 22 sequences, and the host's `all` fails on the first that is missing.
    folder = Path(dataset.cfg.dataset_path, "dataset", "sequences")
    present = [name for name in dataset.cfg.all_split if (folder / name / "velodyne").is_dir()]
    if present and "all_split" not in keys:
        dataset.cfg = type(dataset.cfg)({**dataset.cfg.cfg_dict, "all_split": present})


def _update_point_cloud(stock: Stock, viewer: Any, name: str, cloud: Any, material: Any) -> None:
    """A scene refuses to add a cloud with the visualizer's own attribute, but takes it as an update."""
    scene = viewer._3d.scene
    if not (viewer._dont_update_geometry or cloud.is_empty() or scene.has_geometry(name)):
        # Updates would miss the thinned copy that the scene draws while the camera moves.
        scene.add_geometry(name, open3d.t.geometry.PointCloud(cloud.point.positions), material, False)
    stock(viewer, name, cloud, material)


def _get_material(stock: Stock, viewer: Any) -> Any:
    """Tone mapping turns a file's colours nearly white, but the colour maps are drawn wrong without it."""
    viewer._3d.scene.view.set_post_processing(viewer._shader.selected_text != viewer.COLOR_NAME)
    return stock(viewer)


def _on_datasource_changed(stock: Stock, viewer: Any, name: str, index: int) -> None:
    """The host leaves the last shader's panel in place, so the colour scale cannot be read."""
    stock(viewer, name, index)
    viewer._set_shader(viewer._shader.selected_text, force_update=True)
    viewer.window.set_needs_layout()


def _load_geometries(stock: Stock, viewer: Any, names: Any, done: Callable[[], None]) -> None:
    """A busy renderer skips frames and is not asked again, so "Loading" can stay until the mouse moves."""

    def finish() -> None:
        done()
        ticks = iter(range(_REDRAW_TICKS))
        viewer.window.set_on_tick_event(lambda: next(ticks, 1) % 25 == 0)

    stock(viewer, names, finish)


def _init_dataset(stock: Stock, viewer: Any, dataset: Any, split: str, indices: Any) -> None:
    """The host knows by a fixed list of class names whose `feat` is colour."""
    stock(viewer, dataset, split, indices)
    if getattr(dataset, "feat_is_color", False):
        viewer._objects._attr_rename["feat"] = "colors"
