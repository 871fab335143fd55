"""Trains the sweep prior on simulated lidars. The defaults are the settings of the shipped one."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from o3d_nir.cloud import Array
from o3d_nir.codecs import priors
from o3d_nir.codecs.correction import sampler
from o3d_nir.codecs.fit_tasks import FitTask, Recipe, Untrained, traces_for
from o3d_nir.codecs.scan import prediction
from o3d_nir.codecs.scan.model import ScanModel
from o3d_nir.codecs.scan.networks import ScanNetwork
from o3d_nir.codecs.scan.prediction import CONTRAST, INPUTS, STEP, TARGETS, VALUE
from o3d_nir.codecs.scan.pretraining.scenery import Scenery
from o3d_nir.codecs.scan.pretraining.simulation import COUNTS, Simulator
from o3d_nir.codecs.scan.series import Expert, Guide, Method, Setting
from o3d_nir.codecs.scan.sweep.geometry import Geometry
from o3d_nir.codecs.scan.sweep.lidar import BEAM, PHASE, RISE, Arithmetic, Lidar, Shots
from o3d_nir.codecs.scan.sweep.pose import Pose
from o3d_nir.codecs.scan.sweep.sweep_model import ROLE
from o3d_nir.fitting.loop import Schedule, fit, one_thread
from o3d_nir.kernels.angles import TURN
from o3d_nir.kernels.trace import Trace

_CONTEXTS = prediction.LEVELLED | prediction.NEIGHBOURS | prediction.RECENT | prediction.HISTOGRAM
METHODS = {
    "range": Method(
        prediction.LAST, contexts=_CONTEXTS, guides=(Guide(1, STEP), Guide(2, VALUE), Guide(3, VALUE))
    ),
    "intensity": Method(
        prediction.LAST,
        contexts=_CONTEXTS,
        depth=6,
        guides=(Guide(1, STEP, -3), Guide(1, CONTRAST, -3), Guide(3)),
    ),
}
"""In the order of `Predicted`. Ranges are guided by columns, echoes and gaps, intensities by ranges."""

_HIDDEN = {"range": (64, 64), "intensity": (32, 32)}
_NO_SLOT = 1 << 20
_DIVISOR, _SAMPLES_A_SWEEP, _FIRINGS = 256, 4000, 600


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m o3d_nir.training.lidar", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the .prior file")
    parser.add_argument("--sweeps", type=int, default=500)
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    random = np.random.default_rng(options.seed)
    traces = zip(*(tuple(_traces(random)) for _ in range(options.sweeps)), strict=True)
    experts = [
        _train(name, own, options.steps, options.seed) for name, own in zip(METHODS, traces, strict=True)
    ]
    options.out.mkdir(parents=True, exist_ok=True)
    print(priors.save(options.out, ROLE, ScanModel(experts).to_bytes()))


def _traces(random: np.random.Generator) -> Iterator[Trace]:
    """What each network would see of a new lidar in a new scene."""
    for (values, setting), method in zip(_series(random), METHODS.values(), strict=True):
        (trace,) = traces_for(range(INPUTS), TARGETS, [len(values)], _SAMPLES_A_SWEEP)
        setting.write(values, replace(method, contexts=0, depth=0), trace=trace)
        yield trace


def _series(random: np.random.Generator) -> Iterator[tuple[Array, Setting]]:
    """The ranges and then the intensities, as a sweep's plan would walk them."""
    while True:
        simulator = Simulator.random(random)
        packets = simulator.scan(Scenery.random(random), random, _FIRINGS)
        firings, lasers, _ = returned = np.nonzero(packets.ranges)
        if len(lasers) > _SAMPLES_A_SWEEP:
            break
    beams = np.zeros((len(simulator.offsets), len(BEAM)))
    beams[:, RISE], beams[:, PHASE] = np.sin(np.radians(simulator.elevations)), np.radians(simulator.offsets)
    lidar = Lidar(
        beams, np.zeros(len(beams), np.int64), COUNTS, TURN / COUNTS, 1.0, simulator.step, Arithmetic(0)
    )
    shots = Shots(lasers, packets.ticks[firings], packets.ranges[returned], np.zeros_like(lasers))
    rings = Geometry(lidar, Pose(), simulator.pitch, shots).rings(np.arange(len(lasers)))
    scene, ranges = rings.scene(), shots.ranges[rings.rows]
    yield ranges - rings.from_pulses(ranges), scene.setting
    scene.add(ranges)
    yield packets.intensities[returned][rings.rows].astype(np.int64), scene.setting


def _train(name: str, traces: tuple[Trace, ...], steps: int, seed: int) -> Expert:
    # A prior's weights are in no stream, so they are priced against endless samples.
    task = FitTask(Untrained(name, _HIDDEN[name]), traces, 1e12, Recipe(steps, 1024, 1e-2, _DIVISOR), steps)
    network = ScanNetwork(_HIDDEN[name], task.worth, _DIVISOR, seed)
    with one_thread():
        torch.set_flush_denormal(True)
        fit(network, sampler(task, torch.device("cpu")), Schedule(steps, task.recipe.learning_rate), seed)
    return Expert(_NO_SLOT, METHODS[name], network.correction())
