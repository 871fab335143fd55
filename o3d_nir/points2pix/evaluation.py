"""Scores a checkpoint on the validation objects, beside two controls, and draws the paper's figures."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.errors import InputError
from o3d_nir.files import atomic_output, reporting
from o3d_nir.networks.fitting import find_device
from o3d_nir.points2pix import figures, scores
from o3d_nir.points2pix.compressed import recut
from o3d_nir.points2pix.conditions import bare, generate
from o3d_nir.points2pix.detectors import Detection, Detector, labels_of, load_detector
from o3d_nir.points2pix.experiment import Experiment
from o3d_nir.points2pix.scores import Curve, Pair
from o3d_nir.points2pix.subjects import Subject, scored_crop

log = logging.getLogger(__name__)

_CURVE = np.arange(1, 20) / 20
_BOXED, _VARIED = 40, 6  # objects in the sheets of Fig. 5 and Fig. 3


def evaluate(experiment: Experiment, detector: Detector | None = None) -> dict[str, Any]:
    """Write scores.json and the figures to the log folder. Returns what scores.json holds."""
    run, network, logs = experiment.run, experiment.network, experiment.logs
    device, checkpoint = find_device(run.device), experiment.checkpoint()
    checkpoint.restore(network)
    network.to(device)
    curves = {path: _read_curve(Path(path)) for path in run.scoring.compare}
    subjects = experiment.subjects("val")
    compressed = [
        recut(experiment.source(), subjects, size, experiment.progress) for size in run.scoring.voxel_sizes
    ]
    jury = _Jury(experiment, detector or load_detector(run.detector, device), subjects)
    for kind in {kind.lower() for kind in experiment.data.classes}:
        if not labels_of(kind, run.detector.labels) & set(jury.detector.names):
            log.warning("The detector has no class for %s; pipeline.detector.labels can name one", kind)

    trials: dict[str, list[Pair]] = defaultdict(list)
    distances, boxed, varied = [], [], []
    for place in range(len(subjects)):
        view = jury.view(place)
        pictures, real = jury.pictures(place), jury.find(view.picture, view)
        for size, (decoded, _) in zip(run.scoring.voxel_sizes, compressed, strict=True):
            degraded = scored_crop(decoded[place], experiment.data.crop, network.design.size)
            pictures[repr(size)] = [
                generate(network, degraded, place) if len(degraded.points) else view.picture * 0
            ]
        for trial, made in pictures.items():
            trials[trial] += [Pair(view.kind, real, jury.find(picture, view)) for picture in made]
        distances.append(scores.distances(view.picture, pictures["own"][0]))
        if place in figures.spread(len(subjects), _BOXED):
            boxed.append(
                figures.boxed(
                    view.picture, pictures["own"][0], trials["own"][-1], min(run.scoring.confidences)
                )
            )
        if place in figures.spread(len(subjects), _VARIED):
            varied.append(
                [view.picture, bare(view, network.design), *pictures["own"], *pictures["diversity"]]
            )
        experiment.progress("scoring", place + 1, len(subjects))

    def rated(trial: str, kind: str | None = None) -> dict[str, Curve]:
        pairs = [pair for pair in trials[trial] if kind in (None, pair.kind)]
        return scores.rate(pairs, run.scoring.confidences)

    def headline(kind: str | None = None) -> dict[str, Curve]:
        diversity = rated("diversity", kind)
        return {
            **rated("own", kind),
            **{f"diversity_{key}": diversity[key] for key in ("classification", "iou")},
        }

    report: dict[str, Any] = {
        "checkpoint": str(checkpoint.path),
        "variant": network.design.variant,
        "detector": type(jury.detector).__name__,
        "objects": len(subjects),
        **headline(),
        **{name: float(np.mean([one[name] for one in distances])) for name in distances[0]},
        "controls": {trial: rated(trial) for trial in ("bare", "swapped") if trials[trial]},
        "compressed": [
            {"voxel_size": size, "bits_per_point": bits, **rated(repr(size))}
            for size, (_, bits) in zip(run.scoring.voxel_sizes, compressed, strict=True)
        ],
        "classes": {kind: headline(kind) for kind in sorted({pair.kind for pair in trials["own"]})},
        "curve": scores.rate(trials["own"], _CURVE)["classification"],
    }
    logs.mkdir(parents=True, exist_ok=True)
    with atomic_output(logs / "scores.json", force=True) as file:
        file.write(json.dumps(report, indent=2).encode())
    controls = {
        f"control: {trial}": scores.rate(trials[trial], _CURVE)["classification"]
        for trial in report["controls"]
    }
    figures.plot_curves(
        {network.design.variant: report["curve"], **curves, **controls}, logs / "classification.png"
    )
    figures.write_png(
        logs / "boxes.png", figures.grid([boxed[row : row + 4] for row in range(0, len(boxed), 4)]), True
    )
    figures.write_png(logs / "backgrounds.png", figures.grid(varied), True)
    for name in ("classification", "iou", "diversity_iou"):
        values = (
            f"{'none' if value is None else f'{value:.3f}'} at {key}" for key, value in report[name].items()
        )
        log.info("%s: %s", name, ", ".join(values))
    log.info("The scores of %d objects are in %s", len(subjects), logs / "scores.json")
    return report


@dataclass(frozen=True)
class _Jury:
    """Makes the pictures of each object, and looks for the object in them."""

    experiment: Experiment
    detector: Detector
    subjects: Sequence[Subject]

    def view(self, place: int) -> Subject:
        return scored_crop(
            self.subjects[place], self.experiment.data.crop, self.experiment.network.design.size
        )

    def pictures(self, place: int) -> dict[str, list[Array]]:
        """By trial: in its own border, in other objects' borders, and the controls."""
        network, scoring, count = self.experiment.network, self.experiment.run.scoring, len(self.subjects)
        view = self.view(place)
        others = np.random.default_rng([self.experiment.data.crop.seed, place]).permutation(
            np.delete(range(count), place)
        )
        borders = [self.view(other).picture for other in others[: scoring.backgrounds]]
        made = {
            "own": [generate(network, view, place)],
            "diversity": [generate(network, replace(view, picture=border), place) for border in borders],
        }
        if scoring.controls:
            made["bare"] = [bare(view, network.design)]
            # From halfway round the list, since neighbours in it often show one car.
            donor = replace(self.view((place + count // 2) % count), picture=view.picture)
            made["swapped"] = [generate(network, donor, place)] if count > 1 else []
        return made

    def find(self, picture: Array, view: Subject) -> Detection | None:
        run = self.experiment.run
        return scores.match(
            self.detector(picture), labels_of(view.kind, run.detector.labels), view.box, run.scoring.match_iou
        )


def _read_curve(path: Path) -> Curve:
    with reporting("read", path):
        content = path.read_bytes()
    try:
        curve = json.loads(content)["curve"]
        return {f"{float(key):g}": None if value is None else float(value) for key, value in curve.items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not the scores.json of a Points2Pix run") from error
