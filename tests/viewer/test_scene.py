import numpy as np
import pytest
from PIL import Image

import o3d_nir
from o3d_nir.convert import as_cloud
from o3d_nir.viewer.scene import COLOR_ERROR, COLORS, GEOMETRY_ERROR, compose, open_scene


def test_each_point_has_its_own_errors():
    a = as_cloud({"points": np.array([[0.0, 0, 0], [9, 0, 0], [0, 0, 0]]), "colors": np.zeros((3, 3), "u1")})
    b = as_cloud({"points": np.array([[9.0, 3, 4], [0, 0, 0]]), "colors": np.array([[6] * 3, [0] * 3], "u1")})
    first, second = (layer.attributes for layer in compose([("a", a), ("b", b)]).layers)
    assert (first[GEOMETRY_ERROR].tolist(), second[GEOMETRY_ERROR].tolist()) == ([0, 5, 0], [5, 0])
    assert (first[COLOR_ERROR].tolist(), second[COLOR_ERROR].tolist()) == ([0, 6, 0], [6, 0])


def test_a_survey_keeps_its_millimetres_and_every_field():
    steps = np.arange(50) / 1000
    fields = {"x": 637e3 + steps, "y": 4851e3 - steps, "z": steps, "gps_time": 3e8 + steps, "name": steps > 0}
    survey = o3d_nir.Cloud(fields).with_fields({"z": np.where(steps, steps, np.nan)})
    scene = compose([("survey", survey)])
    (layer,) = scene.layers
    np.testing.assert_allclose(layer.points + scene.origin, survey.positions[1:], rtol=0, atol=1e-7)
    _, time, flag = layer.attributes
    assert (time.split()[0], flag) == ("gps_time", "field name")
    np.testing.assert_allclose(np.diff(layer.attributes[time]), 0.001, atol=1e-6)
    assert {array.dtype for array in (layer.points, *layer.attributes.values())} == {np.dtype("f4")}


def test_a_preview_shows_no_errors_that_would_be_its_own(workspace):
    scene = open_scene([("a", workspace / "scan.ply")] * 2, most=100)
    assert scene.is_preview
    assert (len(scene.layers[0].points), list(scene.layers[0].attributes)) == (100, ["height", COLORS])


@pytest.mark.usefixtures("workspace")
def test_a_picture_has_each_cloud_in_its_colours_beside_its_errors(cli, painted, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    cli("view scan.ply scan.nir --png out.png")
    pixels = np.array(Image.open("out.png"))
    panels = [np.hsplit(row, 3)[0] for row in np.vsplit(pixels, 2)]
    shares = [[(panel == color).all(-1).mean() for color in painted] for panel in panels]
    assert np.array_equal(np.greater(shares, 0.05), np.eye(2))
    assert "--force" in cli("view scan.ply --png out.png", 1).err


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("scan.ply", 1, "--png"),
        ("scan.ply --png a.jpg", 2, "*.png"),
        ("scan.ply --png a.png --attribute hight", 2, "did you mean height"),
        ("empty.npy --png a.png", 1, "no points"),
        ("missing.nir --png a.png", 1, "No such file"),
    ],
)
def test_what_cannot_be_shown_is_explained(cli, monkeypatch, arguments, status, cause):
    monkeypatch.delenv("DISPLAY", raising=False)
    np.save("empty.npy", np.full((5, 3), np.nan))
    assert cause in cli(f"view {arguments}", status).err
