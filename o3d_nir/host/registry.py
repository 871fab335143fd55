"""Open3D-ML's registries, and the base classes that it does not export. Importing this mends the host."""

from typing import Any

from o3d_nir.config import check_keys
from o3d_nir.host import importing

with importing():
    from open3d._ml3d.datasets.base_dataset import BaseDataset, BaseDatasetSplit
    from open3d._ml3d.datasets.kitti import KITTI, KITTISplit
    from open3d._ml3d.datasets.semantic3d import Semantic3D, Semantic3DSplit
    from open3d._ml3d.datasets.semantickitti import SemanticKITTI, SemanticKITTISplit
    from open3d._ml3d.torch.models.base_model import BaseModel
    from open3d._ml3d.torch.pipelines.base_pipeline import BasePipeline
    from open3d._ml3d.utils import code2md, get_runid

    # A second set of registries exists when OPEN3D_ML_ROOT is set. These are always the ones in use.
    from open3d.ml.utils import DATASET, MODEL, PIPELINE, Config

    from o3d_nir.host import mended_training, mended_visualizer  # noqa: F401

__all__ = [
    "KITTI",
    "BaseDataset",
    "BaseDatasetSplit",
    "BaseModel",
    "BasePipeline",
    "Config",
    "KITTISplit",
    "Semantic3D",
    "Semantic3DSplit",
    "SemanticKITTI",
    "SemanticKITTISplit",
    "code2md",
    "find",
    "get_runid",
    "register",
    "registered",
]


def register[C: type](cls: C) -> C:
    """A class decorator. The host's own, `register_module`, would replace the class with None."""
    if issubclass(cls, BaseDataset):
        DATASET._register_module(cls)
    else:
        (MODEL if issubclass(cls, BaseModel) else PIPELINE)._register_module(cls, "torch")
    return cls


def registered(kind: str) -> dict[str, Any]:
    """Each dataset, model or pipeline class by its name."""
    if kind == "dataset":
        return DATASET.module_dict
    return {"model": MODEL, "pipeline": PIPELINE}[kind].module_dict["torch"]


def find(kind: str, name: str) -> Any:
    """The registered dataset, model or pipeline class. A wrong name gets the nearest right one."""
    check_keys([name], registered(kind), f"{kind} ")
    return registered(kind)[name]
