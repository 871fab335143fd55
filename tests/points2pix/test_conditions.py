import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from o3d_nir.errors import UsageError
from o3d_nir.points2pix.conditions import conditions, generate, projection, sampled_points
from o3d_nir.points2pix.examples import Examples
from o3d_nir.points2pix.lens import Lens
from o3d_nir.points2pix.networks.design import Design, GeneratorDesign, Projection
from o3d_nir.points2pix.networks.gan import ConditionalGAN
from o3d_nir.points2pix.settings import Augmentation, Framing
from o3d_nir.points2pix.subjects import Subject, cut_subject

FOCUSED = Design(focus=0.6, overlay=False, generator=GeneratorDesign(widths=(8,) * 7))
PLAIN = Lens.plain(256, 256)


def given(subject, design):
    return conditions(subject, design, Lens.of(subject, design), np.random.default_rng(0))


@pytest.mark.parametrize("design", [Design(), FOCUSED, replace(FOCUSED, focus=0, overlay=True)])
def test_no_pixel_inside_the_border_reaches_the_generator(car, design):
    inside, edge = car.picture.copy(), car.picture.copy()
    inside[15:-15, 15:-15] = np.random.default_rng(0).integers(0, 256, (226, 226, 3))
    edge[14, 100:120] ^= 128
    before = given(car, design)
    assert all(
        map(torch.equal, before, given(replace(car, picture=inside, box=car.box + 9), design), strict=True)
    )
    assert not torch.equal(before.image, given(replace(car, picture=edge), design).image)


def test_a_kept_border_shows_in_the_picture_and_nothing_inside_it_does(car):
    network = ConditionalGAN(replace(FOCUSED, keep_border=True))
    other = car.picture.copy()
    other[15:-15, 15:-15] ^= 255
    picture = generate(network, car)
    assert np.array_equal(picture[:7], car.picture[:7])
    assert np.array_equal(picture, generate(network, replace(car, picture=other)))


@pytest.mark.parametrize("reflectance", [True, False])
def test_the_projection_holds_the_nearest_points_radial_depth_and_reflectance(reflectance):
    intrinsics = np.array([[100, 0, 50.5], [0, 100, 128.5], [0, 0, 1]])
    points = np.array([[6, 0, 8], [3, 0, 4], [0, 0, 70], [0, 0, -5]], np.float32)
    subject = Subject(
        "0-0", "Car", np.zeros((256, 256, 3)), np.zeros(4), intrinsics, points, np.arange(1, 5) / 4
    )
    drawn = projection(subject, Design(projection=Projection(reflectance=reflectance)), PLAIN)
    assert drawn.any(2).nonzero().tolist() == [[128, 125]]
    assert drawn[128, 125].tolist() == pytest.approx([0, 5 / 60, 0.5 * reflectance])


def test_the_projections_back_end_comes_from_the_config(car, monkeypatch):
    monkeypatch.setitem(sys.modules, "o3d_nir.rendering.pytorch3d", None)
    with pytest.raises(UsageError, match="pytorch3d"):
        projection(car, Design(projection=Projection(backend="pytorch3d")), PLAIN)


@pytest.mark.parametrize(("count", "distinct"), [(3000, 1024), (10, 10)])
def test_sampled_points_fill_the_unit_sphere_and_repeat_only_if_they_must(count, distinct):
    rng = np.random.default_rng(0)
    points = sampled_points(rng.normal(40, 3, (count, 3)), 1024, rng)
    assert points.shape == (1024, 3)
    assert len(np.unique(points, axis=0)) == distinct
    assert 0.7 < np.linalg.norm(points, axis=1).max() < 1.0001


def test_the_plain_lens_changes_nothing(car):
    assert np.array_equal(PLAIN.outward(PLAIN.inward(car.picture)), car.picture)


def test_the_lens_puts_the_points_in_the_middle_and_is_undone(car):
    lens = Lens.of(car, FOCUSED)
    pixels = lens.camera(car.camera).project(car.points)
    assert np.allclose([pixels.min(0), pixels.max(0)], [[32], [96]])
    ramps = np.indices((256, 256, 3))[1::-1].astype(np.uint8)
    for ramp, expected in zip(ramps, car.camera.project(car.points).T, strict=True):
        seen = lens.inward(ramp)
        assert np.abs(seen[*pixels.T[::-1].astype(int), 0].numpy() * 255 - expected).max() < 2.5
        assert np.abs(lens.outward(seen) - ramp.astype(int))[4:-4, 4:-4].max() <= 1


def test_the_lens_tells_the_pointnet_variant_nothing(car):
    assert np.array_equal(Lens.of(car, replace(FOCUSED, variant="pointnet")).outer, PLAIN.outer)


def test_augmented_points_stay_on_the_object(frames):
    subjects = [cut_subject(frame, 0) for frame in frames]
    for place, subject in enumerate(subjects):  # white where there are points, and black elsewhere
        whole = Design(size=192, projection=Projection(point_radius=1), generator=FOCUSED.generator)
        mask = projection(subject, whole, Lens.plain(192, 192)).any(2, keepdim=True).expand(-1, -1, 3)
        subjects[place] = replace(subject, picture=mask.numpy() * np.uint8(255))
    changes = Augmentation(flip=True, color=0.1, thinning=0.5, slip=0.1, transplant=1)
    examples = Examples(subjects, FOCUSED, Framing(scale=(1.3, 2.5), shift=0.1), changes, 0)
    for epoch in range(12):
        (_, image), target, _ = examples[epoch, epoch % 4]
        assert target[image[:, :, 1] > 0].min() > 0.5
        assert target.mean() < 0.2
    assert torch.equal(examples[11, 3].target, target)
    assert not torch.equal(examples[12, 3].target, target)
