"""The files in checkpoints/ are fits of format version 1, stopped after 20 of their 40 steps.

Users hold such files, so never make these again: a release that cannot resume them is at fault.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from o3d_nir import wire
from o3d_nir.bitstream.boxes import Box
from o3d_nir.codecs.base import Job, Part
from o3d_nir.codecs.coordinate.color_encoder import NIRAttributeEncoder
from o3d_nir.codecs.coordinate.geometry_encoder import NIRGeometryEncoder
from o3d_nir.codecs.coordinate.network import QuantisedNetwork
from o3d_nir.errors import InputError

KEYS = {
    "width": 8,
    "hidden": 4,
    "blocks": 1,
    "frequencies": 1,
    "steps": 40,
    "batch_size": 64,
    "sparsity": (0.3, 0.01),
    "sparsity_warmup": 0.75,
    "learning_rate": 1e-2,
    "decay": "linear",
    "divisor": 1024,
}
GEOMETRY, COLOR = NIRGeometryEncoder(**KEYS, partition_bits=1), NIRAttributeEncoder(**KEYS)

GRID = np.indices((16, 16, 16)).reshape(3, -1).T
SLOPE = GRID[GRID[:, 2] == (GRID[:, 0] + GRID[:, 1]) // 2]


def fitted(encoder, folder):
    """The steps that were taken, and the network's quantised weights."""
    steps = []
    job = Job(quality=4, progress=lambda stage, done, total: "fitting" in stage and steps.append(done))
    colors = [[(16 * SLOPE).astype(np.uint8)]] if encoder is COLOR else []
    saving = replace(encoder, checkpoint_dir=folder and str(folder))
    coded = saving.encode([Part(Box.around(SLOPE), SLOPE)], *colors, job)
    levels = QuantisedNetwork.read(wire.Reader(coded.shared), encoder.outputs).weights.levels
    return steps, np.concatenate([level.ravel() for level in levels])


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("checkpoints"), tmp_path / "checkpoints")


@pytest.mark.parametrize("encoder", [GEOMETRY, COLOR], ids=lambda encoder: encoder.name)
def test_a_checkpoint_of_version_1_is_found_and_resumed(encoder, stored):
    steps, resumed = fitted(encoder, stored)
    assert steps == list(range(21, 41))
    # Another CPU rounds differently. Adam's moments, if they were lost, would cost about 15 levels.
    assert np.abs(resumed - fitted(encoder, None)[1]).mean() < 0.5


def test_a_newer_checkpoint_asks_for_an_upgrade_and_is_kept(stored):
    (path,) = stored.glob("NIRAttribute-*")
    save_file({"version": np.array(2)}, path)
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        fitted(COLOR, stored)
    assert load_file(path)["version"] == 2
