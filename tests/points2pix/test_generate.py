from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import o3d_nir


@pytest.fixture
def generate(cli, checkpoint, kitti):
    """Returns the picture. car.ply is the car of frame 2, in the scanner's frame."""
    o3d_nir.write("car.ply", o3d_nir.read(kitti / "training/velodyne/000002.bin"))

    def run(source, options=""):
        cli(f"generate {checkpoint} {source} out.png --force {options}")
        return np.array(Image.open("out.png"))

    return run


def test_a_cloud_gives_the_same_picture_in_any_format(generate):
    Path("car.nir").write_bytes(o3d_nir.encode("car.ply", effort="fast"))
    assert generate("car.ply").shape == (64, 64, 3)
    assert np.array_equal(generate("car.ply"), generate("car.nir"))


@pytest.mark.parametrize("source", ["car.ply", "kitti --frame 2"])
def test_each_choice_changes_the_picture(generate, source):
    Image.new("RGB", (90, 50), "red").save("red.jpg")
    choices = [
        "",
        "--background red.jpg",
        "--rotate 0,20,0",
        "--eye -3,6,1",
        "--fov 70",
        "--up 0,1,1",
        "--seed 1",
    ]
    assert len({generate(source, choice).tobytes() for choice in choices}) == len(choices)


def test_a_scan_in_kittis_layout_stands_for_its_frame(generate):
    assert np.array_equal(
        generate("kitti/training/velodyne/000002.bin"), generate("kitti --frame 2 --object 0")
    )


def test_a_sheet_has_ten_different_backgrounds_under_their_conditions(generate):
    sheet = generate("car.ply", "--sheet --calib kitti/training/calib/000002.txt")
    assert sheet.shape == (2 * 68 - 4, 10 * 68 - 4, 3)
    assert len({sheet[68:, left : left + 64].tobytes() for left in range(0, 680, 68)}) == 10


def test_a_cloud_about_the_origin_gets_a_camera_and_a_note(cli, checkpoint):
    np.save("ball.npy", np.random.default_rng(0).normal(size=(200, 3)))
    notes = cli(f"generate {checkpoint} ball.npy out").err
    assert "--eye moves it" in notes and "no intensity" in notes
    assert Path("out/ball.png").is_file()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("kitti new", 2, "--frame"),
        ("kitti new --frame 9", 1, "frame 000009 is missing"),
        ("kitti new --frame 2 --object 1", 1, "no object 1"),
        ("car.ply new.jpg", 2, "PNG"),
        ("car.ply new.png --background gone.png", 1, "gone.png"),
        ("car.ply new.png --eye 900,0,0", 1, "no point lies within 60 m"),
        ("car.ply new.png --rotate 20", 2, "three numbers"),
        ("car.ply old.png", 1, "--force"),
    ],
)
@pytest.mark.usefixtures("generate")
def test_bad_input_is_named_and_nothing_is_written(cli, checkpoint, arguments, status, message):
    Path("old.png").write_text("mine")
    assert message in cli(f"generate {checkpoint} {arguments}", status).err
    assert not list(Path().glob("new*"))
    assert Path("old.png").read_text() == "mine"
