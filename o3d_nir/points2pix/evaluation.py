"""Scores a checkpoint on the validation objects, beside two controls, and draws the paper's figures."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.errors import InputError
from o3d_nir.files import atomic_output, reporting
from o3d_nir.fitting.loop import find_device
from o3d_nir.points2pix import figures, scores
from o3d_nir.points2pix.compressed import recut
from o3d_nir.points2pix.conditions import bare, generate
from o3d_nir.points2pix.detectors import Detection, Detector, labels_of, load_detector
from o3d_nir.points2pix.experiment import Experiment
from o3d_nir.points2pix.pictures import grid, write_png
from o3d_nir.points2pix.scores import Curve, Pair
from o3d_nir.points2pix.subjects import Subject, scored_crop

log = logging.getLogger(__name__)

_CURVE = np.arange(1, 20) / 20
_CONTROLS = ("bare", "swapped")
_BOXED, _VARIED = 40, 6  # objects in the sheets of Fig. 5 and Fig. 3


def evaluate(experiment: Experiment, detector: Detector | None = None) -> dict[str, Any]:
    """Write scores.json and the figures to the log folder. Returns what scores.json holds."""
    run, network, logs = experiment.run, experiment.network, experiment.logs
    device, checkpoint = find_device(run.device), experiment.checkpoint()
    checkpoint.restore(network)
    network.to(device)
    others = {path: _read_curve(Path(path)) for path in run.scoring.compare}
    subjects = experiment.subjects("val")
    detector = detector or load_detector(run.detector, device)
    for kind in experiment.data.classes:
        if not labels_of(kind, run.detector.labels) & set(detector.names):
            log.warning("The detector has no class for %s; pipeline.detector.labels can name one", kind)

    jury = _Jury(experiment, detector, subjects)
    for size in run.scoring.voxel_sizes:
        jury.compressed[size] = recut(experiment.source(), subjects, size, experiment.progress)
    for place in range(len(subjects)):
        jury.hear(place)
        experiment.progress("scoring", place + 1, len(subjects))

    report = {"checkpoint": str(checkpoint.path), **jury.report()}
    logs.mkdir(parents=True, exist_ok=True)
    with atomic_output(logs / "scores.json", force=True) as file:
        file.write(json.dumps(report, indent=2).encode())
    jury.draw(logs, others)
    for name in ("classification", "iou", "diversity_iou"):
        values = {key: "none" if value is None else f"{value:.3f}" for key, value in report[name].items()}
        log.info("%s: %s", name, ", ".join(f"{value} at {key}" for key, value in values.items()))
    log.info("The scores of %d objects are in %s", len(subjects), logs / "scores.json")
    return report


class _Jury:
    """Makes the pictures of each object, looks for the object in them, and keeps the findings by trial."""

    def __init__(self, experiment: Experiment, detector: Detector, subjects: Sequence[Subject]) -> None:
        self.network, self.framing, self.run = experiment.network, experiment.data.crop, experiment.run
        self.detector, self.subjects = detector, subjects
        self.compressed: dict[float, tuple[list[Subject], float]] = {}
        self.trials: dict[str, list[Pair]] = defaultdict(list)
        self.distances: list[dict[str, float]] = []
        self.boxed: list[Array] = []
        self.varied: list[list[Array]] = []

    def hear(self, place: int) -> None:
        view = self._view(self.subjects[place])
        pictures, real = self._pictures(view, place), self._find(view.picture, view)
        for trial, made in pictures.items():
            self.trials[trial] += [Pair(view.kind, real, self._find(picture, view)) for picture in made]
        (own,), least = pictures["own"], min(self.run.scoring.confidences)
        self.distances.append(scores.distances(view.picture, own))
        if place in figures.spread(len(self.subjects), _BOXED):
            self.boxed.append(figures.boxed(view.picture, own, self.trials["own"][-1], least))
        if place in figures.spread(len(self.subjects), _VARIED):
            self.varied.append([view.picture, bare(view, self.network.design), own, *pictures["diversity"]])

    def report(self) -> dict[str, Any]:
        kinds = sorted({pair.kind for pair in self.trials["own"]})
        return {
            "variant": self.network.design.variant,
            "detector": type(self.detector).__name__,
            "objects": len(self.subjects),
            **self._headline(),
            **{name: float(np.mean([one[name] for one in self.distances])) for name in self.distances[0]},
            "controls": {trial: self._rated(trial) for trial in _CONTROLS if self.trials[trial]},
            "compressed": [
                {"voxel_size": size, "bits_per_point": bits, **self._rated(repr(size))}
                for size, (_, bits) in self.compressed.items()
            ],
            "classes": {kind: self._headline(kind) for kind in kinds},
            "curve": self._curve("own"),
        }

    def draw(self, folder: Path, others: dict[str, Curve]) -> None:
        controls = {f"control: {trial}": self._curve(trial) for trial in _CONTROLS if self.trials[trial]}
        curves = {self.network.design.variant: self._curve("own"), **others, **controls}
        figures.plot_curves(curves, folder / "classification.png")
        rows = [self.boxed[first : first + 4] for first in range(0, len(self.boxed), 4)]
        write_png(folder / "boxes.png", grid(rows), force=True)
        write_png(folder / "backgrounds.png", grid(self.varied), force=True)

    def _view(self, subject: Subject) -> Subject:
        return scored_crop(subject, self.framing, self.network.design.size)

    def _pictures(self, view: Subject, place: int) -> dict[str, list[Array]]:
        """By trial: in its own border, in other objects' borders, the controls, and after compression."""
        network, scoring, count = self.network, self.run.scoring, len(self.subjects)
        others = np.random.default_rng([self.framing.seed, place]).permutation(np.delete(range(count), place))
        borders = [self._view(self.subjects[other]).picture for other in others[: scoring.backgrounds]]
        made = {
            "own": [generate(network, view, place)],
            "diversity": [generate(network, replace(view, picture=border), place) for border in borders],
        }
        if scoring.controls:
            made["bare"] = [bare(view, network.design)]
            # From halfway round the list, since neighbours in it often show one car.
            donor = replace(self._view(self.subjects[(place + count // 2) % count]), picture=view.picture)
            made["swapped"] = [generate(network, donor, place)] if count > 1 else []
        for size, (decoded, _) in self.compressed.items():
            left = self._view(decoded[place])
            made[repr(size)] = [generate(network, left, place) if len(left.points) else view.picture * 0]
        return made

    def _find(self, picture: Array, view: Subject) -> Detection | None:
        labels = labels_of(view.kind, self.run.detector.labels)
        return scores.match(self.detector(picture), labels, view.box, self.run.scoring.match_iou)

    def _rated(self, trial: str, kind: str | None = None) -> dict[str, Curve]:
        pairs = [pair for pair in self.trials[trial] if kind in (None, pair.kind)]
        return scores.rate(pairs, self.run.scoring.confidences)

    def _headline(self, kind: str | None = None) -> dict[str, Curve]:
        diversity = self._rated("diversity", kind)
        return self._rated("own", kind) | {
            f"diversity_{key}": diversity[key] for key in ("classification", "iou")
        }

    def _curve(self, trial: str) -> Curve:
        return scores.rate(self.trials[trial], _CURVE)["classification"]


def _read_curve(path: Path) -> Curve:
    with reporting("read", path):
        content = path.read_bytes()
    try:
        curve = json.loads(content)["curve"]
        return {f"{float(key):g}": None if value is None else float(value) for key, value in curve.items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not the scores.json of a Points2Pix run") from error
