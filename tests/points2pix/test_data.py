import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from o3d_nir.errors import InputError
from o3d_nir.points2pix.cache import cached
from o3d_nir.points2pix.kitti import Kitti
from o3d_nir.points2pix.settings import DataSettings, Framing
from o3d_nir.points2pix.subjects import crop, cut_subject, scored_crop, select
from o3d_nir.points2pix.sunrgbd import SunRgbd

SETTINGS = DataSettings(dataset_path="kitti", min_points=50)
VARIED = Framing(scale=(1.25, 2.5), shift=0.1)


def assert_in_box(subject, margin, share, filled):
    pixels, (low, high) = subject.camera.project(subject.points), subject.box.reshape(2, 2)
    slack = margin * (high - low)
    shown = ((pixels >= 0) & (pixels <= subject.picture.shape[1::-1])).all(1)
    assert ((pixels > low - slack) & (pixels < high + slack)).all(1)[shown].mean() >= share, subject.name
    assert (np.ptp(pixels, axis=0) > filled * (high - low)).all(), subject.name


def test_real_kitti_points_land_inside_their_boxes(shared):
    settings = DataSettings(dataset_path=str(shared / "data/kitti"), min_points=300, crop=VARIED)
    subjects = cached(Kitti(settings), "val")
    assert len(subjects) == 37
    for subject in subjects:
        assert_in_box(subject, 0.02, 0.99, 0.6)
        assert_in_box(scored_crop(subject, VARIED, 256), 0.02, 0.99, 0.6)


def test_real_sun_rgbd_points_land_inside_their_boxes(shared):
    classes = ("bed", "night_stand", "ottoman", "dresser", "lamp")
    settings = DataSettings(dataset_path=str(shared / "data/sunrgbd"), classes=classes, min_points=100)
    source = SunRgbd(settings)
    assert (source.names("train"), source.names("val")) == (["000001"], ["000003"])
    subjects = [one for name in ("000001", "000003") for one in select(source.read(name), settings)]
    assert len(subjects) == 9
    for subject in subjects:
        assert_in_box(subject, 0.05, 0.99, 0.5)


def test_scored_crops_vary_within_their_framing_and_repeat(frames):
    subject = cut_subject(frames[0], 0)
    boxes = np.array([scored_crop(subject, replace(VARIED, seed=seed), 256).box for seed in (*range(40), 0)])
    scales, shifts = 256 / (boxes[:, 2] - boxes[:, 0]), (boxes[:, :2] + boxes[:, 2:]) / 512 - 0.5
    assert 1.24 < scales.min() < 1.4 and 2.35 < scales.max() < 2.52
    assert 0.08 < np.abs(shifts).max() < 0.11
    assert np.array_equal(boxes[0], boxes[-1])


def test_the_papers_crop_is_256_unscaled_pixels_about_the_object(frames):
    subject = cut_subject(frames[0], 0)
    view = crop(subject, Framing(), 256)
    left, top = (view.box - subject.box)[:2].round().astype(int)
    assert np.abs(view.box.reshape(2, 2).mean(0) - 128).max() <= 0.5
    assert np.array_equal(view.picture[top : top + 192, left : left + 192], subject.picture)


@pytest.mark.parametrize(
    ("label", "filters"),
    [
        ({"kind": "Van"}, {}),
        ({"occlusion": 2}, {}),
        ({"truncation": 0.4}, {}),
        ({}, {"min_points": 10**5}),
        ({}, {"depth_range": (0, 5)}),
    ],
)
def test_each_filter_drops_an_object(frames, label, filters):
    frame = frames[0]
    assert len(list(select(frame, SETTINGS))) == 1
    frame = replace(frame, labels=[replace(frame.labels[0], **label)])
    assert not list(select(frame, replace(SETTINGS, **filters)))


def test_split_lists_beat_the_frame_number_however_they_were_saved(kitti):
    source = Kitti(replace(SETTINGS, val_split=1))
    (kitti / "ImageSets/val.txt").write_bytes(b"\xef\xbb\xbf3\r\n\r\n000002,3\r\n")
    assert source.names("val") == ["000003", "000002"]
    (kitti / "ImageSets/train.txt").unlink()
    assert source.names("train") == ["000000", "000001"]
    shutil.rmtree(kitti / "ImageSets")
    assert source.names("train") == ["000000"]


def test_the_cache_gives_the_same_crops_and_notices_a_changed_file(kitti, monkeypatch):
    source = Kitti(replace(SETTINGS, crop=VARIED))
    first, whole = cached(source, "val"), cut_subject(source.read("000002"), 0)
    assert len(whole.points) == len(source.read("000002").scan)
    for chance in (0, 1):
        assert np.array_equal(*(crop(one, VARIED, 64, chance).picture for one in (first[0], whole)))
    with monkeypatch.context() as patch:
        patch.setattr(Kitti, "read", None)
        assert len(cached(source, "val")) == 2
    (kitti / "training/label_2/000002.txt").write_text("")
    assert len(cached(source, "val")) == 1


def test_a_copied_cache_is_refused_under_other_filters(tiny):
    folder = str(tiny().subjects("val").folder.parent)
    assert len(tiny(dataset__dataset_path=folder).subjects("val")) == 3
    with pytest.raises(InputError, match="min_points 50, not 60"):
        tiny(dataset__dataset_path=folder, dataset__min_points=60).subjects("val")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("training/image_2/000003.png", None, "the image of frame 000003 is missing"),
        ("training/calib/000002.txt", None, "the calibration of frame 000002 is missing"),
        ("training/image_2/000003.png", "junk", "000003.png"),
        ("training/calib/000002.txt", "P2: 1 2 3", "P2 needs 12 numbers"),
        ("training/label_2/000000.txt", "Car 1 2", "needs 14 numbers"),
        ("ImageSets/val.txt", "", "the val split has no usable objects"),
        ("ImageSets/val.txt", "1", "frame 000001 is listed both"),
    ],
)
@pytest.mark.usefixtures("tiny")
def test_a_fault_in_the_data_is_named_before_training_starts(kitti, cli, file, content, message):
    (kitti / file).unlink() if content is None else (kitti / file).write_text(content)
    assert (
        message
        in cli("points2pix train -c tiny.yml --dataset_path kitti --set dataset.name=KITTIObjects", 1).err
    )
    assert not Path("train_log").exists()
