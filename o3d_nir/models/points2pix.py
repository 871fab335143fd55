"""Points2Pix as an Open3D-ML model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

from o3d_nir.errors import InputError
from o3d_nir.host.registry import BaseModel, Config, register
from o3d_nir.points2pix import staging
from o3d_nir.points2pix.checkpoints import Header
from o3d_nir.points2pix.conditions import as_picture
from o3d_nir.points2pix.examples import example
from o3d_nir.points2pix.experiment import build_model
from o3d_nir.points2pix.lens import Lens
from o3d_nir.points2pix.networks.gan import Batch, ConditionalGAN, Conditions
from o3d_nir.points2pix.subjects import crop
from o3d_nir.samples import Sample, from_sample


@register
class Points2Pix(ConditionalGAN, BaseModel):
    """Takes the keys of `Design`. `forward`, `get_loss` and `get_optimizer` are the networks' own.

    The pipeline sets `header` when it loads a checkpoint. That tells how to frame a bare cloud.
    """

    def __init__(
        self, device: str | None = None, mode: str | None = None, rank: int = 0, **keys: Any
    ) -> None:
        """run_pipeline.py passes `device`, `mode` and `rank` to every model. Here the pipeline decides."""
        if isinstance(keys.get("seed"), np.random.Generator):
            keys["seed"] = keys["seed"].bit_generator.seed_seq.entropy
        design, settings = build_model(keys)
        super().__init__(design, settings.seed)
        self.cfg = Config({**keys, "name": settings.name, "ckpt_path": settings.ckpt_path})
        self.rng = np.random.default_rng(settings.seed)
        self.header: Header | None = None

    def preprocess(self, data: Any, attr: Any = None) -> Sample:
        """The crops of a frame from one of the object data sets, or of one object's cloud."""
        if isinstance(data, Mapping) and "objects" in data:
            return {"crops": [crop(one, data["framing"], self.design.size) for one in data["objects"]]}
        if not self.header:
            raise InputError("a bare cloud is framed as a checkpoint says; use the pipeline's run_inference")
        (background,) = staging.backgrounds([], 1, self.design.size)
        return {"crops": [staging.stage(from_sample(data), self.header, staging.Viewpoint(), background)]}

    def transform(self, data: Sample, attr: Any = None) -> Batch:
        """A preprocessed frame's objects as one batch. `forward` takes its `conditions`."""
        if not data["crops"]:
            raise InputError("the frame has no object that passes the data set's filters")
        return default_collate(
            [example(view, self.design, Lens.of(view, self.design), self.rng) for view in data["crops"]]
        )

    def inference_begin(self, data: Any) -> None:
        self.inference_data = self.preprocess(data)
        self.inference_result: Sample = {"names": [], "images": []}

    def inference_preprocess(self) -> Conditions:
        return self.transform(self.inference_data).conditions.to(next(self.parameters()).device)

    def inference_end(self, inputs: Conditions, results: Tensor) -> bool:
        """Leave each object's name and uint8 picture in `inference_result`. One pass is enough."""
        views = self.inference_data["crops"]
        images = [
            as_picture(one, Lens.of(view, self.design), view.picture, self.design)
            for one, view in zip(results, views, strict=True)
        ]
        self.inference_result = {"names": [view.name for view in views], "images": images}
        return True
