"""All that this package takes from Open3D-ML, which does not export its base classes."""

from typing import Any, TypeVar

from o3d_nir.config import check_keys
from o3d_nir.errors import NirError

try:
    from open3d._ml3d.datasets.base_dataset import BaseDataset, BaseDatasetSplit
    from open3d._ml3d.datasets.kitti import KITTI, KITTISplit
    from open3d._ml3d.torch.models.base_model import BaseModel
    from open3d._ml3d.torch.pipelines.base_pipeline import BasePipeline
    from open3d._ml3d.utils import get_runid

    # A second set of registries exists when OPEN3D_ML_ROOT is set. These are always the ones in use.
    from open3d.ml.utils import DATASET, MODEL, PIPELINE, Config
except Exception as error:  # Open3D raises a bare Exception beside another release of torch
    raise NirError(
        f"Open3D-ML cannot be loaded ({' '.join(str(error).split())}); it needs Linux or Windows on x86-64, "
        "open3d-cpu[ml] 0.20.0 (open3d[ml] on Windows), torch 2.13 and the libraries of `make setup`"
    ) from error

__all__ = [
    "KITTI",
    "BaseDataset",
    "BaseDatasetSplit",
    "BaseModel",
    "BasePipeline",
    "Config",
    "KITTISplit",
    "find",
    "get_runid",
    "register",
]

C = TypeVar("C", bound=type)


def register(cls: C) -> C:
    """A class decorator. The host's own, `register_module`, would replace the class with None."""
    if issubclass(cls, BaseDataset):
        DATASET._register_module(cls)
    else:
        (MODEL if issubclass(cls, BaseModel) else PIPELINE)._register_module(cls, "torch")
    return cls


def find(kind: str, name: str) -> Any:
    """The registered dataset, model or pipeline class. A wrong name gets the nearest right one."""
    classes = {
        "dataset": DATASET.module_dict,
        "model": MODEL.module_dict["torch"],
        "pipeline": PIPELINE.module_dict["torch"],
    }[kind]
    check_keys([name], classes, f"{kind} ")
    return classes[name]
