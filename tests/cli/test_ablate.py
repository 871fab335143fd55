import csv
from pathlib import Path

import pytest

import o3d_nir

pytestmark = pytest.mark.usefixtures("workspace")

QUICK = " ".join(
    f"--set {model}.{key}"
    for model in ("model", "model.attribute")
    for key in ("steps=120", "width=12", "hidden=6", "batch_size=128", "sparsity=0.01")
)


def test_one_command_gives_the_three_ablations(cli):
    cli(f"ablate scan.ply --qualities 5 {QUICK}")
    rows = list(csv.DictReader(Path("ablation/ablation.csv").read_text("utf-8").splitlines()))
    colour, sampling, swept = (
        [row for row in rows if row["study"] == study] for study in ("frequencies", "beta", "threshold")
    )
    assert [row["curve"] for row in colour] == ["L = 0", "L = 3", "L = 6", "L = 12"]
    assert float(colour[0]["bpp"]) < float(colour[-1]["bpp"])
    assert len({row["psnr"] for row in sampling}) == 3
    ratios = [float(row["ratio"]) for row in swept]
    assert len(ratios) > 3 and ratios == sorted(ratios, reverse=True)
    assert Path("ablation/ablation.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in cli(f"ablate scan.ply {QUICK}", status=1).err


def test_other_models_and_clouds_are_refused(cli):
    assert "NIRGeometry" in cli("ablate scan.ply --config multiscale", status=2).err
    o3d_nir.write("bare.ply", o3d_nir.read("scan.ply").select([]))
    assert "colour" in cli("ablate bare.ply", status=1).err
