from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from o3d_nir import config
from o3d_nir.points2pix.detectors import Detection
from o3d_nir.points2pix.experiment import Experiment
from o3d_nir.points2pix.procedural import Procedural
from o3d_nir.points2pix.settings import DataSettings, Framing
from o3d_nir.points2pix.subjects import crop, cut_subject
from o3d_nir.points2pix.training import train

TINY = """
dataset:
  name: ProceduralObjects
  frames: 10
  val_share: 0.3
  min_points: 50
  crop: {scale: [1.3, 2], shift: 0.1}
model:
  name: Points2Pix
  size: 64
  border: 4
  num_points: 32
  generator: {widths: [8, 8, 8, 8, 8], pointnet: [8, 8]}
  discriminator: {widths: [4, 4, 4, 4]}
pipeline: {name: PointsToImage, max_epochs: 1, batch_size: 4, scoring: {backgrounds: 2}}
"""


def build(**overrides):
    """A tiny experiment. `model__focus=0.5` sets the key model.focus."""
    sections = yaml.safe_load(TINY)
    for key, value in overrides.items():
        config.set_key(sections, key.replace("__", "."), value)
    return Experiment.from_config(sections)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more only wait for each other, on networks this small
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def tiny():
    """Builds tiny experiments, and leaves their config as tiny.yml."""
    Path("tiny.yml").write_text(TINY)
    return build


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("trained"))
    experiment = build(
        dataset__cache_dir=folder, pipeline__main_log_dir=folder, pipeline__train_sum_dir=folder
    )
    train(experiment)
    return experiment.checkpoint().path


@pytest.fixture(scope="session")
def frames():
    return [Procedural(DataSettings()).read(f"{number:06}") for number in range(4)]


@pytest.fixture(scope="session")
def car(frames):
    """In a crop of 256 pixels."""
    return crop(cut_subject(frames[0], 0), Framing(scale=(1.6, 1.6)), 256)


@pytest.fixture
def kitti(frames):
    """Four procedural frames in KITTI's layout. The last two validate."""
    root = Path("kitti/training")
    for name in ("velodyne", "image_2", "calib", "label_2", "../ImageSets"):
        (root / name).mkdir(parents=True)
    for frame in frames:
        (label,), name = frame.labels, frame.name
        scan = np.c_[frame.scan.positions, frame.scan["intensity"]]
        scan.astype(np.float32).tofile(root / f"velodyne/{name}.bin")
        Image.fromarray(frame.picture).save(root / f"image_2/{name}.png")
        camera, still = np.c_[frame.camera.intrinsics, np.zeros(3)], np.eye(3, 4)
        rows = {f"P{number}": camera for number in range(4)} | {"R0_rect": np.eye(3)}
        rows |= {"Tr_velo_to_cam": frame.camera.pose[:3], "Tr_imu_to_velo": still}
        text = "".join(f"{key}: {' '.join(map(str, row.flat))}\n" for key, row in rows.items())
        (root / f"calib/{name}.txt").write_text(text)
        length, height, width = 2 * label.half_sizes
        yaw = np.arctan2(label.axes[2, 0], label.axes[0, 0])
        values = [0, 0, 0, *label.box, height, width, length, *np.add(label.centre, (0, height / 2, 0)), yaw]
        (root / f"label_2/{name}.txt").write_text(f"Car {' '.join(map(str, values))}\n")
    Path("kitti/ImageSets/train.txt").write_text("000000\n000001\n")
    Path("kitti/ImageSets/val.txt").write_text("000002\n000003\n")
    return root.parent


class Middle:
    """A detector that sees a car in the middle of any picture, surely unless it is mostly black."""

    names = ("car",)

    def __call__(self, picture):
        lit = float(picture.any(2).mean())
        return [Detection("car", 0.9 if lit > 0.6 else 0.4, np.array([0.2, 0.3, 0.8, 0.7]) * len(picture))]


@pytest.fixture
def detector(monkeypatch):
    """Stands in for the default one."""
    monkeypatch.setattr("o3d_nir.points2pix.evaluation.load_detector", lambda *_: Middle())
