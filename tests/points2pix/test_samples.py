import os
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image

from o3d_nir.points2pix.experiment import Experiment
from o3d_nir.points2pix.training import train


@pytest.mark.usefixtures("kitti", "detector")
def test_the_manual(samples):
    pytest.importorskip("open3d")
    Image.new("RGB", (40, 30), "grey").save("street.jpg")
    samples.run()
    assert Path("logs/Points2Pix_KITTIObjects_torch/scores.json").is_file()
    assert {path.name for path in Path().glob("*.png")} == {"car.png", "turned.png", "sheet.png"}


def test_two_processes_train_from_a_cache_without_open3d(samples, tiny, monkeypatch):
    """They reach the weights of one process that takes both batches."""
    keys = yaml.safe_load(Path("tiny.yml").read_text())
    keys["model"]["generator"]["dropout"] = 0
    keys["pipeline"] |= {"mixed_precision": False, "optimizer": {"head_start": 0.5}}
    one = Experiment.from_config(keys)
    train(one)
    shutil.move(one.subjects("val").folder.parent, "cache")
    shutil.rmtree("logs")

    keys["pipeline"]["batch_size"] //= 2
    Path("tiny.yml").write_text(yaml.dump(keys))
    Path("open3d.py").write_text("raise SystemExit('Open3D was imported')")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setenv("PET_LOCAL_ADDR", "127.0.0.1")
    samples.run()
    two = one.checkpoint().network().state_dict()
    # Adam's step is the rate, 2e-4, however small the gradient, so rounding may turn a few weights round.
    gaps = torch.cat([(value - two[key]).flatten() for key, value in one.network.state_dict().items()])
    assert gaps.abs().quantile(0.98) < 1e-6
