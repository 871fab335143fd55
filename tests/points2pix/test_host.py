import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.io import savemat

import o3d_nir
from o3d_nir import config

pytest.importorskip("open3d")

SMALL = "--max_epochs 1 --pipeline.scoring.backgrounds 1 --dataset.min_points 100"
NARROW = "--model.generator.widths [4,4,4,4,4,4,4,4] --model.discriminator.widths [4,4,4,4]"
BUDGETS = {
    "points2pix-kitti": f"--dataset_path kitti {NARROW}",
    "points2pix-kitti-cpu": "--dataset_path kitti --batch_size 1 --pipeline.optimizer.head_start 0.5",
    "points2pix-sunrgbd": f"--dataset_path sunrgbd {NARROW}",
    "points2pix-toy": "--dataset.frames 6 --dataset.val_share 0.3",
}


@pytest.fixture
def sunrgbd(frames):
    """Procedural cars in SUN RGB-D's layout, shrunk to chairs."""
    root, upright = Path("sunrgbd/sunrgbd_trainval"), np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]) / 4
    for name in ("depth", "image", "calib", "label"):
        (root / name).mkdir(parents=True)
    for frame in frames[:3]:
        (label,), name = frame.labels, frame.name
        savemat(
            root / f"depth/{name}.mat",
            {"instance": np.tile(frame.camera.to_camera(frame.scan.positions) @ upright, 2)},
        )
        Image.fromarray(frame.picture).save(root / f"image/{name}.jpg")
        np.savetxt(root / f"calib/{name}.txt", [np.eye(3).ravel(), frame.camera.intrinsics.T.ravel()])
        values = [*label.box[:2], *label.box[2:] - label.box[:2], *label.centre @ upright, 1, 1, 1, 1, 0]
        (root / f"label/{name}.txt").write_text(f"chair {' '.join(map(str, values))}\n")


@pytest.mark.usefixtures("kitti", "sunrgbd", "detector")
@pytest.mark.parametrize("name", [name for name in config.config_names() if name.startswith("points2pix")])
def test_every_config_trains_scores_and_generates(cli, name):
    command = f"run torch -c {name} {SMALL} {BUDGETS[name]}"
    cli(command)
    cli(f"{command} --split test")
    (scores,) = Path("logs").glob("Points2Pix_*_torch/scores.json")
    report = json.loads(scores.read_text())
    confidences = ["0.1", "0.2", "0.3"] if "sun" in name else ["0.3", "0.5", "0.7"]
    assert all(list(report[key]) == confidences for key in ("classification", "iou", "diversity_iou"))
    cli(f"generate {scores.parent} {'sunrgbd' if 'sun' in name else 'kitti'} out --frame 2 --object 0")
    assert Path("out/000002-0.png").is_file()


@pytest.mark.usefixtures("kitti", "tiny")
def test_the_registered_classes_take_a_stock_kitti_frame_to_pictures(checkpoint):
    from open3d.ml.datasets import KITTI
    from open3d.ml.utils import get_module

    o3d_nir.register()
    keys = yaml.safe_load(Path("tiny.yml").read_text())
    dataset = get_module("dataset", "KITTIObjects")(dataset_path="kitti", min_points=50)
    model = get_module("model", "Points2Pix", "torch")(**keys["model"], ckpt_path=str(checkpoint))
    pipeline = get_module("pipeline", "PointsToImage", "torch")(model, dataset)
    split = dataset.get_split("validation")
    frame, attr = split.get_data(0), split.get_attr(0)
    assert isinstance(dataset, KITTI) and len(split) == 2
    assert frame["bounding_boxes"][0].label_class == "Car" and frame["image"].shape == (192, 192, 3)
    results = pipeline.run_inference(frame)
    assert results["names"] == ["000002-0"] and results["images"][0].shape == (64, 64, 3)
    assert not dataset.is_tested(attr)
    dataset.save_test_result(results, attr)
    assert dataset.is_tested(attr)
    assert pipeline.run_inference({"point": frame["full_point"][:, :3]})["names"] == ["cloud"]
    batch = model.transform(model.preprocess(frame))
    assert set(model.get_loss(model(batch.conditions), batch)) == {"l1", "adversarial"}


@pytest.mark.usefixtures("tiny")
def test_a_misspelt_key_or_a_data_set_without_photographs_is_refused(cli, kitti):
    assert "did you mean border" in cli("run torch -c tiny.yml --model.boarder 3", 2).err
    Path("stock.yml").write_text(yaml.dump(config.read_config("tiny.yml") | {"dataset": {"name": "KITTI"}}))
    assert "no photographs" in cli(f"run torch -c stock.yml --dataset_path {kitti}", 2).err
