"""Importing this mends the datasets and pipelines of Open3D-ML 0.20.0."""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas
import torch
from open3d.ml import datasets
from open3d.ml.torch import dataloaders, pipelines
from torch.utils.data import DataLoader

from o3d_nir.errors import InputError
from o3d_nir.host import Method, mends


def _read_csv(path: str, delim_whitespace: bool = False, **keys: Any) -> Any:
    """pandas 3 has no `delim_whitespace`."""
    return pandas.read_csv(path, **keys, **({"sep": r"\s+"} if delim_whitespace else {}))


def _data_loader(
    *arguments: Any, worker_init_fn: Any = None, pin_memory: bool = False, **keys: Any
) -> DataLoader:
    """The host's way to seed a worker overflows under numpy 2. torch seeds numpy in each worker anyway."""
    keys["pin_memory"] = pin_memory and torch.accelerator.is_available()  # or torch warns in every epoch
    # The host's models and configs cannot be pickled, so a worker must be forked.
    if sys.platform != "linux":
        keys["num_workers"] = 0
    elif keys.get("num_workers"):
        keys["multiprocessing_context"] = "fork"
    return DataLoader(*arguments, **keys)


for _dataset in (datasets.Semantic3D, datasets.S3DIS):
    vars(sys.modules[_dataset.__module__])["pd"] = SimpleNamespace(read_csv=_read_csv)
for _pipeline in (pipelines.SemanticSegmentation, pipelines.ObjectDetection):
    vars(sys.modules[_pipeline.__module__])["DataLoader"] = _data_loader


@mends(sys.modules[dataloaders.DefaultBatcher.__module__], "default_collate")
def _collate(stock: Method, batch: Any) -> Any:
    """In a worker, the host's way to stack tensors prints a warning for each of them."""
    return torch.stack(list(batch)) if isinstance(batch[0], torch.Tensor) else stock(batch)


@mends(datasets.Semantic3D, "get_split_list")
def _all_split(stock: Method, dataset: Any, split: str) -> Any:
    """The host joins the splits with +, though they are arrays."""
    if split == "all":
        return [*dataset.val_files, *dataset.train_files, *dataset.test_files]
    return stock(dataset, split)


@mends(datasets.SemanticKITTI, "__init__")
def _name_sequences(stock: Method, dataset: Any, *arguments: Any, **keys: Any) -> None:
    """YAML reads the sequence 07 as a number, and 08 as text."""
    lists = {key: value for key, value in keys.items() if key.endswith("_split") and isinstance(value, list)}
    named = {key: [str(name).zfill(2) for name in names] for key, names in lists.items()}
    stock(dataset, *arguments, **(keys | named))
    # Few users have all 22 sequences, and the host's `all` fails on the first that is missing.
    folder = Path(dataset.cfg.dataset_path, "dataset", "sequences")
    present = [name for name in dataset.cfg.all_split if (folder / name / "velodyne").is_dir()]
    if present and "all_split" not in keys:
        dataset.cfg = type(dataset.cfg)({**dataset.cfg.cfg_dict, "all_split": present})


@mends(datasets.SemanticKITTI, "get_split_list")
def _name_missing_sequence(stock: Method, dataset: Any, split: str) -> Any:
    """Say how to do without a sequence that is not there."""
    try:
        return stock(dataset, split)
    except FileNotFoundError as error:
        raise InputError(
            f"{error.filename} does not exist; check dataset_path, or name the sequences that you have, "
            "as in --dataset.training_split [0,1] --dataset.validation_split [8]"
        ) from error
