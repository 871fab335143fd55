"""Opens the real window on a virtual display, and looks at the screen."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageGrab

pytest.importorskip("open3d")


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and any(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*"))):
        pytest.skip("there is no virtual display; run scripts/system-packages.sh window")
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp", "-screen", "0", "1440x900x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


def watch(display, arguments, colors):
    """Runs Python until the scene shows all the colours. Gives their mean columns, and the exit status."""
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | {"DISPLAY": display}) as process:
        try:
            for _ in range(600):
                assert process.poll() is None
                scene = np.array(ImageGrab.grab((0, 0, 850, 900), xdisplay=display), np.int16)
                columns = [np.nonzero((np.abs(scene - color) < 40).all(-1))[1] for color in colors]
                if min(map(len, columns)) > 3000:
                    process.terminate()
                    return [np.mean(column) for column in columns], process.wait(30)
                time.sleep(0.3)
            pytest.fail("the window never showed the clouds")
        finally:
            process.kill()


def test_view_shows_both_clouds_in_their_colours(display, painted, samples):
    ((_, *arguments),) = samples[0].commands
    (red, blue), status = watch(display, ["-m", "o3d_nir", *arguments], painted)
    assert red + 200 < blue
    assert status == -signal.SIGTERM


def test_visualize_dataset_shows_an_archive(display, painted, samples):
    Path("archive").mkdir()
    Path("scan.nir").rename("archive/scan.ply.nir")
    (blue,), _ = watch(display, ["-c", samples[0].code], painted[1:])
    assert 300 < blue < 650


@pytest.mark.usefixtures("workspace")
def test_a_missing_vulkan_driver_is_named(display):
    env = os.environ | {"DISPLAY": display, "VK_DRIVER_FILES": "none.json", "VK_ICD_FILENAMES": "none.json"}
    command = [sys.executable, "-m", "o3d_nir", "view", "scan.ply"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=180)
    assert (done.returncode, "mesa-vulkan-drivers" in done.stderr) == (1, True)
