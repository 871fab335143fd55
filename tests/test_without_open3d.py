import subprocess
import sys

import pytest

SCRIPT = """
import sys
import o3d_nir
from o3d_nir.cli import main
from o3d_nir.convert import to_open3d

assert main("encode scan.ply scan.nir --quality 5 --effort fast".split()) == 0
assert main("decode scan.nir back.ply".split()) == 0
assert main("view scan.ply back.ply --png out.png".split()) == 0
assert main("run torch -c multiscale --dataset_path scans".split()) == 1
for needs_it in (o3d_nir.register, lambda: to_open3d(o3d_nir.read("scan.ply"))):
    try:
        needs_it()
    except o3d_nir.NirError as error:
        print(error, file=sys.stderr)
"""


@pytest.mark.usefixtures("workspace")
def test_the_codec_works_where_open3d_cannot_load_and_the_rest_says_what_to_install(workspace):
    (workspace / "open3d.py").write_text("raise OSError('libGL.so.1: cannot open shared object file')")
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    refusals = [line for line in done.stderr.splitlines() if "compiling" not in line]
    assert len(refusals) == 3
    assert all("libGL.so.1" in line and "o3d-nir[open3d]" in line and "libgl1" in line for line in refusals)
