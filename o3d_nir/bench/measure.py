"""Runs each codec's trials on a cloud, and scores what its decoder returned."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from o3d_nir import api
from o3d_nir.bench.codec import Codec, Subject, Trial
from o3d_nir.bench.results import Result
from o3d_nir.bench.tasks import METRICS, Task
from o3d_nir.errors import InputError
from o3d_nir.metrics import compare
from o3d_nir.progress import Progress, silent


def measure(
    path: Path, codecs: Sequence[Codec], tasks: Sequence[Task], d2: bool = False, progress: Progress = silent
) -> Iterator[Result]:
    """One result a trial, as soon as it is known. A cloud without colour skips the tasks that need it."""
    cloud = api.read(path, points_only=True)
    if not len(cloud):
        raise InputError(f"{path} has no points to measure")
    with TemporaryDirectory() as scratch:
        subject = Subject(path, cloud, Path(scratch))
        trials = [
            (task, trial)
            for task in tasks
            if cloud.has_color or not task.color
            for codec in codecs
            for trial in codec.trials(subject, task)
        ]
        for done, (task, trial) in enumerate(trials):
            progress(path.name, done, len(trials))
            yield _score(subject, task, trial, d2 and "d2_psnr" in task.metrics)
        progress(path.name, len(trials), len(trials))


def _score(subject: Subject, task: Task, trial: Trial, d2: bool) -> Result:
    outcome = trial.run()
    quality = compare(subject.cloud, outcome.decoded, d2=d2)
    return Result(
        cloud=subject.path.stem,
        codec=trial.codec,
        task=task.name,
        bpp=task.rate(outcome.size, outcome.geometry_size, len(subject.cloud)),
        setting=trial.setting,
        points=len(subject.cloud),
        peak=quality.peak,
        bytes=outcome.size,
        geometry_bytes=outcome.geometry_size,
        **{metric: getattr(quality, metric) for metric in METRICS},
        encode_s=outcome.encode.seconds,
        decode_s=outcome.decode.seconds,
        encode_cpu_s=outcome.encode.cpu_seconds,
        decode_cpu_s=outcome.decode.cpu_seconds,
        encode_warm_s=outcome.encode_warm_s,
        decode_warm_s=outcome.decode_warm_s,
        encode_peak_mb=outcome.encode.peak_mb,
        decode_peak_mb=outcome.decode.peak_mb,
    )
