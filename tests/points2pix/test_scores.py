import json
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from o3d_nir.errors import InputError
from o3d_nir.points2pix import evaluation
from o3d_nir.points2pix.detectors import Detection, labels_of, load_detector
from o3d_nir.points2pix.kitti import Kitti
from o3d_nir.points2pix.scores import Pair, distances, match, rate
from o3d_nir.points2pix.settings import DataSettings, DetectorSettings, Framing
from o3d_nir.points2pix.subjects import crop, select

CPU = torch.device("cpu")
DARKNET = """[net]
width=32
height=32
channels=3

[convolutional]
filters=85
size=32
stride=32
activation=linear

[yolo]
mask=0
anchors=16,8
classes=80
num=1
"""


def seen(confidence, right=10, label="car"):
    return Detection(label, confidence, np.array([0, 0, right, 10.0]))


def test_a_match_is_the_surest_box_of_the_class_on_the_label():
    found = [seen(0.99, label="bus"), seen(0.9, right=21), seen(0.6, right=19), seen(0.5)]
    assert match(found, {"car"}, seen(1).box, 0.5).confidence == 0.6


def test_the_scores_are_those_of_section_4_1():
    detections = [(seen(0.9), seen(0.8, 5)), (seen(0.9), seen(0.4)), (seen(0.6), None), (None, seen(0.6))]
    rated = rate([Pair("Car", *pair) for pair in detections], [0.3, 0.5, 0.7, 0.95])
    assert rated["classification"] == {"0.3": 1, "0.5": 2 / 3, "0.7": 0.5, "0.95": None}
    assert rated["iou"] == {"0.3": 0.75, "0.5": 0.5, "0.7": 0.5, "0.95": None}


def test_the_distances_match_scikit_images(frames):
    real, fake = frames[0].picture, frames[1].picture
    ssim = structural_similarity(
        real, fake, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    expected = {
        "l1": np.abs(real / 255 - fake / 255).mean(),
        "psnr": peak_signal_noise_ratio(real, fake),
        "ssim": ssim,
    }
    assert distances(real, fake) == pytest.approx(expected)


@pytest.mark.usefixtures("detector")
def test_scoring_writes_the_scores_the_controls_and_the_figures(tiny, checkpoint):
    Path("other.json").write_text('{"curve": {"0.5": 0.2, "0.9": null}}')
    scoring = {"match_iou": 0.1, "voxel_sizes": [0.05, 0.4], "compare": ["other.json"]}
    experiment = tiny(model__ckpt_path=str(checkpoint), pipeline__scoring=scoring)
    report = evaluation.evaluate(experiment)
    assert json.loads((experiment.logs / "scores.json").read_text()) == report
    for name in ("classification", "iou", "diversity_iou"):
        assert report[name] == {"0.3": 1, "0.5": 1, "0.7": 1}
    assert report["controls"]["bare"]["classification"] == {"0.3": 1, "0.5": 0, "0.7": 0}
    fine, coarse = report["compressed"]
    assert fine["bits_per_point"] > coarse["bits_per_point"]
    for name in ("classification", "boxes", "backgrounds"):
        assert np.ptp(Image.open(experiment.logs / f"{name}.png")) > 0


@pytest.mark.usefixtures("detector")
def test_diversity_changes_the_border_alone_and_the_swap_the_points_alone(tiny, checkpoint, monkeypatch):
    given = []
    monkeypatch.setattr(evaluation, "generate", lambda _, view, seed: given.append(view) or view.picture)
    evaluation.evaluate(tiny(model__ckpt_path=str(checkpoint)))
    own, *others = given[:4]
    same = [
        (np.array_equal(one.points, own.points), np.array_equal(one.picture, own.picture)) for one in others
    ]
    assert same == [(True, False), (True, False), (False, True)]


def test_a_data_sets_classes_have_the_detectors_names():
    assert labels_of("Car", {}) == {"car"}
    assert "couch" in labels_of("sofa", {})
    assert labels_of("pillow", {"Pillow": ["bed"]}) == {"bed"}


def test_yolo_runs_from_darknets_files():
    pytest.importorskip("cv2")
    biases, weights = np.full(85, -9.0), np.zeros((85, 3, 32, 32))
    biases[:5], weights[5 + 2, 0] = (0, 0, 0, 0, 9), 18 / 32**2  # a car, if the picture is red
    Path("y.cfg").write_text(DARKNET)
    Path("y.weights").write_bytes(
        struct.pack("<3iq", 0, 2, 0, 0) + np.r_[biases, weights.ravel()].astype("<f4").tobytes()
    )
    detector = load_detector(DetectorSettings("yolo", cfg="y.cfg", weights="y.weights", size=32), CPU)
    (found,) = detector(np.full((64, 64, 3), (255, 0, 0), np.uint8))
    assert (found.label, found.box.tolist()) == ("car", [16, 24, 48, 40])
    assert not detector(np.full((64, 64, 3), (0, 0, 255), np.uint8))
    with pytest.raises(InputError, match="gone"):
        load_detector(DetectorSettings("yolo", cfg="y.cfg", weights="gone"), CPU)


def test_the_default_detector_finds_a_real_car(shared):
    pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(DetectorSettings.model, "model.safetensors")
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    source = Kitti(DataSettings(dataset_path=str(shared / "data/kitti")))
    subject = next(one for name in source.names("val") for one in select(source.read(name), source.settings))
    view = crop(subject, Framing(scale=(2, 2)), 256)
    found = load_detector(DetectorSettings(), CPU)(view.picture)
    assert match(found, {"car"}, view.box, 0.7).confidence > 0.9
