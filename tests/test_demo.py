from pathlib import Path

import numpy as np
from PIL import Image

import o3d_nir


def test_the_demo_reports_its_real_files(cli, tmp_path):
    printed = cli(f"demo {tmp_path} --side 48").out
    assert o3d_nir.read(tmp_path / "exact.ply") == o3d_nir.read(tmp_path / "knot.ply")
    rows = [line.split() for line in printed.splitlines() if ".nir" in line]
    assert [row[1] for row in rows] == [f"{Path(row[0]).stat().st_size:,}" for row in rows]
    assert len(rows) == 3
    assert len(np.unique(np.asarray(Image.open(tmp_path / "knot.png")).reshape(-1, 3), axis=0)) > 1000
    assert "--force" in cli(f"demo {tmp_path} --side 48", 1).err
