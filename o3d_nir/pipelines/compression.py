"""The Open3D-ML pipeline that compresses a dataset, with the jobs and workers of `o3d-nir encode`."""

import io
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from itertools import chain, product
from pathlib import Path
from statistics import fmean
from typing import Any

from o3d_nir.api import decode
from o3d_nir.batch.one_grid import with_grid_of_files, with_one_grid
from o3d_nir.batch.recorded import PipelineTask, Recorder, StreamStore, TaskResult, copy_file
from o3d_nir.bench.results import write_csv
from o3d_nir.cloud import Cloud
from o3d_nir.codecs.trained import Trained
from o3d_nir.config import build_settings, encode_options, overrule
from o3d_nir.datasets.scans import Scan, list_scans, result_folder
from o3d_nir.encoder.files import Input, encode_into, is_huge
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.training import train
from o3d_nir.errors import InputError, NirError, UsageError
from o3d_nir.files import is_nir
from o3d_nir.fitting.loop import find_device
from o3d_nir.formats.table import Table
from o3d_nir.host.registry import BasePipeline, register
from o3d_nir.models.base import CodecHooks
from o3d_nir.pipelines.logs import board, host_arguments, log_file
from o3d_nir.pipelines.report import Result, plot
from o3d_nir.progress import Progress, silent
from o3d_nir.samples import Sample
from o3d_nir.workers import Workers, start_workers

log = logging.getLogger(__name__)

_WEIGHTS = "model.safetensors"


@register
class PointCloudCompression(BasePipeline):
    """Takes the options of `o3d-nir encode` and the keys of `PipelineSettings`."""

    def __init__(self, model: CodecHooks, dataset: Any = None, **keys: Any) -> None:
        if not isinstance(model, CodecHooks):
            raise UsageError(f"{type(model).__name__} is not a compression model; use MultiscaleGeometry")
        keys = host_arguments(keys)
        if "batch_size" in keys:
            raise UsageError("compression has no batch_size; --pipeline.effort sets how long it fits")
        self.settings = settings = build_settings(keys)
        configured = {**model.encoders, **encode_options(keys)}
        self.options = Options(**configured)
        sweep = {f"quality-{q:g}": overrule(configured, {"quality": q}) for q in settings.qualities}
        sweep |= {f"max-error-{e:g}": overrule(configured, {"max_error": e}) for e in settings.max_errors}
        self.rates = sweep or {"": self.options}
        self.progress: Progress = silent
        if settings.pictures:
            from o3d_nir.viewer.picture import check_backend

            check_backend(settings.backend)
        device = find_device(self.options.device)
        super().__init__(model, dataset, "cpu", **{**asdict(settings), "seed": self.options.seed})
        self.device = device
        self.logs = Path(self.cfg.logs_dir)
        self._weights, self._stores = self.logs / "checkpoint" / _WEIGHTS, list[StreamStore]()
        self._open_checkpoint(Path(model.cfg.ckpt_path or self._weights.parent), bool(model.cfg.ckpt_path))

    def run_inference(self, data: Any) -> Sample:
        """Compress one sample or cloud. Returns its `stream`, with the sample that this decodes to."""
        self.model.inference_begin(data)
        cloud, kept = self.model.inference_preprocess(), list[Cloud]()
        with (
            self._workers() as pool,
            io.BytesIO() as file,
            self.model.fitting(self.model.trained()) as trained,
        ):
            given, options = Input(Table.of(cloud)), replace(self.options, model=trained)
            if is_huge(len(cloud), cloud.dtypes, options):
                options = replace(options, model=self.model.trained())
            encode_into(file, given, options, self.progress, pool, measure=False, keep=kept.append)
            stream = file.getvalue()
        decoded = kept[0] if kept else decode(stream)  # the encoder has decoded a whole cloud, as a check
        self.model.inference_end(cloud, {"stream": stream, "cloud": decoded})
        return self.model.inference_result

    def run_train(self) -> list[Result]:
        """Train on the training split, up to `max_epochs`. Returns the validation split's real figures."""
        scans, rates = self._scans("training"), list(self.rates.values())
        options = with_one_grid(
            rates[len(rates) // 2], len(scans), lambda index: scans[index].start(self.options)
        )
        start = self.model.trained() or Trained()
        options = replace(options, model=replace(start, epochs=self._epochs_done()))
        self._weights.parent.mkdir(exist_ok=True)
        with log_file(self, "train"), board(self) as writer:
            results = None
            for trained in train(
                len(scans),
                lambda index: scans[index].start(options),
                options,
                self._weights,
                self.settings.max_epochs,
                self.progress,
            ):
                self.model.load(trained)
                results = self._validate(writer, trained.epochs)
            if results is None:
                log.info("Nothing is left to train; raise max_epochs, or choose another main_log_dir")
            log.info("The checkpoint is %s; --split test writes the results", self._weights)
            return self._validate(None, 0) if results is None else results

    def run_test(self) -> list[Result]:
        """Write each cloud's .nir file, a table and a plot. What a checkpoint holds is not fitted again."""
        scans, folder = self._scans(self.settings.test_on), result_folder(self.dataset)
        store = StreamStore(folder.absolute(), self.logs.absolute() / ".records")
        with log_file(self, "test"), ThreadPoolExecutor(1) as aside:
            with self._workers() as pool:
                results, failures = self._compress(scans, store, self.settings.force, pool)
                reported = aside.submit(self._report, results)  # while the workers shut down
            reported.result()
            for name, path in chain.from_iterable(scan.companions().items() for scan in scans):
                for setting in self.rates:
                    copy_file(path, folder / setting / name, self.settings.force)
            if results:
                self._draw(scans[: self.settings.pictures], results, folder)
                log.info("The files are in %s, and the table and plot in %s", folder, self.logs)
        _raise_failures(failures, len(results))
        return results

    def _open_checkpoint(self, path: Path, is_given: bool) -> None:
        """A folder holds weights or, if release 1.0.0 wrote it, streams that spare their clouds a fit."""
        weights, store = path / _WEIGHTS if path.is_dir() else path, StreamStore.checkpoint(path)
        if store.records.is_dir():
            self._stores += [store] * (is_given or not self.settings.force)
        elif is_given and not weights.is_file():
            raise InputError(f"{path} is not a checkpoint that run_train wrote")
        if weights.is_file() and (is_given or not self.model.trained()):
            self.model.load(Trained.load(weights))

    def _epochs_done(self) -> int:
        """Only the log folder's own checkpoint is resumed."""
        if not self._weights.is_file() or self.settings.force:
            return 0
        saved, held = Trained.load(self._weights), self.model.trained() or Trained()
        if saved.digest != held.digest and not held.binding:
            raise UsageError(f"training would replace {self._weights}; pass --force, or another main_log_dir")
        return saved.epochs

    def _validate(self, writer: Any, epoch: int) -> list[Result]:
        try:
            scans = self._scans("validation")
        except NirError as error:
            log.info("Nothing is validated: %s", error)
            return []
        with self._workers() as pool:
            store = StreamStore(self.logs.absolute() / "validation", self.logs.absolute() / ".records")
            results, failures = self._compress(scans, store, True, pool)
        for setting, figure in product(self.rates, ("bpp", "d1_psnr", "y_psnr") if writer else ()):
            if values := [
                getattr(one, figure) for one in results if one.setting == setting and one.has(figure)
            ]:
                writer.add_scalar(f"validation/{figure}/{setting}".rstrip("/"), fmean(values), epoch)
                log.info("Epoch %d, validation: %s %.4f %s", epoch, figure, fmean(values), setting)
        _raise_failures(failures, len(results))
        return results

    def _workers(self) -> AbstractContextManager[Workers]:
        return start_workers(self.settings.workers, self.settings.scheduler)

    def _scans(self, split: str) -> list[Scan]:
        if self.dataset is None:
            raise UsageError("this pipeline has no dataset, so it can only run_inference")
        return list_scans(self.dataset, split)

    def _compress(
        self, scans: Sequence[Scan], store: StreamStore, overwrite: bool, pool: Workers
    ) -> tuple[list[Result], list[str]]:
        """The results by cloud and rate, and a sentence on each file that failed."""
        store.records.mkdir(parents=True, exist_ok=True)
        recorder = Recorder(store, (*self._stores, *[store] * (not self.settings.force)), overwrite)
        results, failures, total = [], [], len(scans) * len(self.rates)
        self.progress("clouds", 0, total)
        for done, outcome in enumerate(self._run(scans, recorder, pool), 1):
            if outcome.figures:
                results.append(Result.of(outcome.name, outcome.setting, outcome.figures))
                notes = ("from an earlier run",) if outcome.reused else outcome.figures.notes
                log.info("%s", "; ".join((str(results[-1]), *notes)))
            else:
                failures.append(outcome.failure)
                if total > 1:  # the error that ends the run names only the first
                    log.info("%s", outcome.failure)
            self.progress("clouds", done, total)
        order = list(self.rates)
        return sorted(results, key=lambda r: (r.cloud, order.index(r.setting))), sorted(failures)

    def _run(self, scans: Sequence[Scan], recorder: Recorder, pool: Workers) -> Iterator[TaskResult]:
        """A task that runs here shows its progress, and hands a huge cloud's tiles to the workers."""
        points_only = bool(self.dataset.cfg.get("points_only", False))
        grid_size, trained = self._grid_size(scans, points_only), self.model.trained()

        def tasks(some: Sequence[Scan]) -> Iterator[PipelineTask]:
            for scan in some:
                source = scan.source()
                for setting, options in self.rates.items():
                    shared = options.needs_grid
                    on_grid = replace(options, grid_size=grid_size) if shared else options
                    yield PipelineTask(
                        scan.name, setting, source, replace(on_grid, model=trained), points_only, shared
                    )

        alone = pool.executor is None or (pool.local and len(scans) * len(self.rates) == 1)
        small, huge = ([scan for scan in scans if (alone or scan.is_huge) == kind] for kind in (False, True))
        return pool.share(recorder.run, tasks(small), tasks(huge), lambda _: self.progress)

    def _grid_size(self, scans: Sequence[Scan], points_only: bool) -> float | None:
        """The one grid that `o3d-nir encode` gives a folder."""
        options = next((rate for rate in self.rates.values() if rate.needs_grid), None)
        if not options:
            return None
        if paths := [scan.path for scan in scans if scan.path and not is_nir(scan.path)]:
            options = with_grid_of_files(options, paths, points_only)
        else:
            options = with_one_grid(options, len(scans), lambda index: scans[index].cloud())
        if options.grid_size:
            log.info("All clouds go on a grid of %g.", options.grid_size)
        return options.grid_size

    def _report(self, results: Sequence[Result]) -> None:
        if results:
            write_csv(self.logs / "results.csv", Result, results)
            plot(results, self.logs / "rate-distortion.png")

    def _draw(self, scans: Sequence[Scan], results: Sequence[Result], folder: Path) -> None:
        from o3d_nir.viewer.picture import draw, save
        from o3d_nir.viewer.scene import open_scene

        chosen = {scan.name: scan for scan in scans}
        for result in results:
            if result.points and (scan := chosen.get(result.cloud)):
                name = Path(result.setting, scan.name)
                scene = open_scene([(scan.name, scan.source()), (f"{name}.nir", folder / f"{name}.nir")])
                path = self.logs / "pictures" / f"{name}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                save(draw(scene, backend=self.settings.backend), path, force=True)


def _raise_failures(failures: Sequence[str], succeeded: int) -> None:
    if failures:
        total = len(failures) + succeeded
        count = f"{len(failures):,} of {total:,} failed; the first: " if total > 1 else ""
        raise InputError(count + failures[0])
