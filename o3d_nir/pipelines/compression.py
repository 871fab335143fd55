"""The Open3D-ML pipeline that compresses a dataset, one cloud at a time."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from o3d_nir.bench.plots import plot_clouds
from o3d_nir.bench.results import OURS, Result, write_csv
from o3d_nir.bench.tasks import METRICS
from o3d_nir.config import build_settings, encode_options, overrule
from o3d_nir.datasets.streams import save_stream, stream_folder, stream_path
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import check_output
from o3d_nir.host import BasePipeline, get_runid, register
from o3d_nir.models.base import CodecHooks
from o3d_nir.networks.fitting import find_device
from o3d_nir.pipelines.checkpoints import Checkpoint
from o3d_nir.progress import Progress, silent
from o3d_nir.samples import Sample
from o3d_nir.summary import summarize

log = logging.getLogger(__name__)


class _Item(NamedTuple):
    """One cloud of a split at one rate."""

    position: int
    cloud: str
    setting: str
    options: Options

    @property
    def name(self) -> str:
        return f"{self.setting}/{self.cloud}" if self.setting else self.cloud


@register
class PointCloudCompression(BasePipeline):
    """Takes the options of `o3d-nir encode` and the keys of `PipelineSettings`."""

    def __init__(
        self,
        model: CodecHooks,
        dataset: Any = None,
        split: str | None = None,
        device_ids: Sequence[int] = (0,),
        **keys: Any,
    ) -> None:
        """`split` is taken because run_pipeline.py passes it; the method that is called decides."""
        if not isinstance(model, CodecHooks):
            raise UsageError(f"{type(model).__name__} is not a compression model; use MultiscaleGeometry")
        if isinstance(keys.get("seed"), np.random.Generator):  # run_pipeline.py's, made from --seed
            keys["seed"] = keys["seed"].bit_generator.seed_seq.entropy
        if keys.get("device") == "cuda" and int(device_ids[0]):
            keys["device"] = f"cuda:{device_ids[0]}"
        self.settings = build_settings(keys)
        configured = {**model.encoders, **encode_options(keys)}
        self.options = Options(**configured)
        sweep = {f"quality-{q:g}": overrule(configured, {"quality": q}) for q in self.settings.qualities}
        self.rates = sweep or {"": self.options}
        self.progress: Progress = silent
        self.checkpoint = Checkpoint(Path(model.cfg.ckpt_path)) if model.cfg.ckpt_path else None
        if self.checkpoint and not any(self.checkpoint.source.glob("*.weights")):
            raise InputError(f"{model.cfg.ckpt_path} is not a checkpoint folder that run_train wrote")
        device = find_device(self.options.device)
        super().__init__(model, dataset, "cpu", **{**asdict(self.settings), "seed": self.options.seed})
        self.device = device
        self.logs = Path(self.cfg.logs_dir)

    def run_inference(self, data: Any) -> Sample:
        """Compress one sample or cloud. Returns its `stream`, with the sample that this decodes to."""
        options = self.checkpoint.attach(self.options) if self.checkpoint else self.options
        self.model.inference_begin(data)
        cloud = self.model.inference_preprocess()
        self.model.inference_end(cloud, encode_cloud(cloud, options, self.progress))
        return self.model.inference_result

    def run_train(self) -> list[Result]:
        """Overfit the networks to each training cloud, and keep them. A second run fits only what is new."""
        split, items = self._plan("training")
        folder = self.logs / "checkpoint"
        folder.mkdir(exist_ok=True)
        checkpoint = Checkpoint(self.checkpoint.source if self.checkpoint else folder, folder)
        board = Path(self.settings.train_sum_dir, self.logs.name)
        results = []
        with SummaryWriter(str(board.with_name(f"{get_runid(str(board))}_{board.name}"))) as writer:
            for item, _, result in self._compress(split, items, checkpoint):
                for figure in ("bpp", "d1_psnr", "y_psnr", "encode_warm_s"):
                    if (value := getattr(result, figure)) is not None and np.isfinite(value):
                        writer.add_scalar(f"{figure}/{item.setting}".rstrip("/"), value, item.position)
                results.append(result)
        log.info("The networks are in %s", folder)
        return results

    def run_test(self) -> list[Result]:
        """Write each test cloud's .nir file, a table and a plot. With `ckpt_path`, its fits are reused."""
        split, items = self._plan("test")
        paths = {item.name: stream_path(self.dataset, item.name) for item in items}
        for path in paths.values():
            path.parent.mkdir(parents=True, exist_ok=True)
            check_output(path, self.settings.force)
        results = []
        for item, data, result in self._compress(split, items, self.checkpoint):
            save_stream(paths[item.name], data, self.settings.force)
            results.append(result)
        write_csv(self.logs / "results.csv", Result, results)
        plot_clouds(results, self.logs / "rate-distortion.png")
        log.info("The files are in %s, and the table and plot in %s", stream_folder(self.dataset), self.logs)
        return results

    def _plan(self, name: str) -> tuple[Any, list[_Item]]:
        if self.dataset is None:
            raise UsageError("this pipeline has no dataset, so it can only run_inference")
        split = self.dataset.get_split(name)
        attributes = map(split.get_attr, range(len(split)))
        # The log folder may lie inside the dataset's, and results.csv would pass for a cloud.
        tables = {path.resolve() for path in self.logs.parent.glob("*/results.csv")}
        clouds = [
            (position, attr["name"])
            for position, attr in enumerate(attributes)
            if Path(attr["path"]).resolve() not in tables
        ]
        if not clouds:
            raise InputError(f"the {name} split of {self.dataset.name} is empty; check dataset_path")
        repeated, count = Counter(cloud for _, cloud in clouds).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} clouds of {self.dataset.name} are named {repeated}; rename them")
        return split, [_Item(*cloud, *rate) for cloud, rate in product(clouds, self.rates.items())]

    def _compress(
        self, split: Any, items: Sequence[_Item], checkpoint: Checkpoint | None
    ) -> Iterator[tuple[_Item, bytes, Result]]:
        for done, item in enumerate(items):
            self.progress("clouds", done, len(items))
            cloud = self.model.preprocess(split.get_data(item.position))["cloud"]
            options = checkpoint.attach(item.options) if checkpoint else item.options
            start = time.perf_counter()
            try:
                encoded = encode_cloud(cloud, options, self.progress)
            except InputError as error:
                raise InputError(f"{item.cloud}: {error}") from error
            summary = summarize(cloud, encoded, time.perf_counter() - start)
            log.info("%s: %s", item.name, "; ".join((f"{summary.bytes:,} bytes", *summary.notes)))
            figures = {key: getattr(summary.quality, key, None) for key in (*METRICS, "peak")}
            result = Result(
                item.cloud,
                OURS,
                "pipeline",
                summary.bits_per_point or 0.0,
                item.setting,
                points=len(cloud),
                bytes=summary.bytes,
                encode_warm_s=summary.seconds,
                **figures,
            )
            yield item, encoded.data, result
        self.progress("clouds", len(items), len(items))
