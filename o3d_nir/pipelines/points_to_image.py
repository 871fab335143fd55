"""The Open3D-ML pipeline that trains and scores Points2Pix."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from o3d_nir.config import build
from o3d_nir.datasets.objects import ObjectFrames
from o3d_nir.errors import UsageError
from o3d_nir.fitting.loop import find_device
from o3d_nir.host.registry import BasePipeline, register
from o3d_nir.models.points2pix import Points2Pix
from o3d_nir.pipelines.logs import board, host_arguments, log_file
from o3d_nir.points2pix.checkpoints import Checkpoint
from o3d_nir.points2pix.detectors import Detector
from o3d_nir.points2pix.evaluation import evaluate
from o3d_nir.points2pix.experiment import SOURCES, Experiment
from o3d_nir.points2pix.settings import RunSettings
from o3d_nir.points2pix.training import train
from o3d_nir.progress import Progress, silent
from o3d_nir.samples import Sample


@register
class PointsToImage(BasePipeline):
    """Takes the keys of `RunSettings`."""

    def __init__(
        self,
        model: Points2Pix,
        dataset: ObjectFrames | None = None,
        distributed: bool = False,
        rank: int = 0,
        force: bool = False,
        **keys: Any,
    ) -> None:
        """run_pipeline.py passes `distributed` and `rank` to the processes that it starts, one a device."""
        if not isinstance(model, Points2Pix):
            raise UsageError(f"PointsToImage needs the model Points2Pix, not {type(model).__name__}")
        if not isinstance(dataset, ObjectFrames | None):
            raise UsageError(f"{type(dataset).__name__} has no photographs; use {', '.join(SOURCES)}")
        if distributed:
            keys.pop("device_ids", None)
        keys = host_arguments(keys)
        if rank:
            keys["seed"] -= rank  # the script has added it, but all must shuffle alike
        self.settings = build(RunSettings, keys, "pipeline")
        device = find_device(self.settings.device)
        super().__init__(model, dataset, **{**asdict(self.settings), "device": "cpu"})
        self.device = device
        self.progress: Progress = silent
        self._loaded: Checkpoint | None = None

    def run_train(self) -> None:
        """Train to `max_epochs`, from `ckpt_path` or the latest checkpoint if there is one."""
        with log_file(self, "train"):
            train(self._experiment(), partial(board, self))

    def run_test(self, detector: Detector | None = None) -> dict[str, Any]:
        """Score `ckpt_path` or the latest checkpoint on the validation split: the test has no labels."""
        with log_file(self, "test"):
            return evaluate(self._experiment(), detector)

    def run_inference(self, data: Any) -> Sample:
        """The `names` and uint8 `images` of a frame's objects, or of one object's cloud."""
        checkpoint = Checkpoint.open(Path(self.model.cfg.ckpt_path or self.cfg.logs_dir))
        if checkpoint != self._loaded:
            checkpoint.restore(self.model)
            self._loaded, self.model.header = checkpoint, checkpoint.header
        self.model.to(self.device).eval().inference_begin(data)
        if self.model.inference_data["crops"]:
            inputs = self.model.inference_preprocess()
            torch.manual_seed(int(self.rng.integers(2**63)))
            with torch.no_grad():
                self.model.inference_end(inputs, self.model(inputs))
        return self.model.inference_result

    def _experiment(self) -> Experiment:
        if self.dataset is None:
            raise UsageError("this pipeline has no dataset, so it can only run_inference")
        return Experiment(
            self.model, self.dataset.settings, self.settings, self.model.cfg.ckpt_path, self.progress
        )
