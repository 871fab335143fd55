import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import o3d_nir

pytest.importorskip("open3d")
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from o3d_nir.datasets import CloudFolder
from o3d_nir.demo.sample import knot
from o3d_nir.models import MultiscaleGeometry
from o3d_nir.pipelines import PointCloudCompression

pytestmark = pytest.mark.usefixtures("workspace")

RUN = "run torch -c multiscale --dataset_path scans --pipeline.effort fast"
LOGS = Path("logs/MultiscaleGeometry_CloudFolder_torch")


@pytest.mark.parametrize(("keys", "options"), [("", ""), ("--pipeline.quality=4", "--quality 4")])
def test_run_test_writes_the_command_lines_files_a_table_and_a_plot(cli, keys, options):
    cli(f"{RUN} --split test {keys}")
    rows = list(csv.DictReader((LOGS / "results.csv").read_text().splitlines()))
    assert [row["cloud"] for row in rows] == ["a", "b"]
    for row in rows:
        cli(f"encode scans/{row['cloud']}.ply own.nir --effort fast --force {options}")
        assert Path(f"test/CloudFolder/{row['cloud']}.nir").read_bytes() == Path("own.nir").read_bytes()
        assert int(row["bytes"]) == Path("own.nir").stat().st_size
    assert Image.open(LOGS / "rate-distortion.png").width == (1800 if options else 900)


def test_files_are_replaced_only_by_force_and_the_table_is_no_cloud(cli):
    command = f"{RUN} --split test --main_log_dir scans/logs --pipeline.qualities [2,8]"
    cli(command)
    assert "--force" in cli(command, 1).err
    cli(f"{command} --force")
    assert sorted(path.as_posix() for path in Path("test").rglob("*.nir")) == [
        f"test/CloudFolder/quality-{quality}/{name}.nir" for quality in (2, 8) for name in "ab"
    ]


def test_run_train_logs_each_cloud():
    pipeline = PointCloudCompression(MultiscaleGeometry(), CloudFolder("scans"), quality=5, effort="fast")
    results = pipeline.run_train()
    board = EventAccumulator(str(next(Path("train_log").iterdir()))).Reload()
    assert [event.value for event in board.Scalars("bpp")] == pytest.approx([row.bpp for row in results])
    assert len(results) == 2


def test_the_arguments_of_run_pipeline_py_are_understood():
    seed = np.random.default_rng(7)
    model = MultiscaleGeometry(name="MultiscaleGeometry", seed=seed, device="cpu", mode=None, ckpt_path=None)
    keys = {"seed": seed, "device": "cpu", "device_ids": [0], "split": "test", "voxel_size": "2e0"}
    pipeline = PointCloudCompression(model, CloudFolder("scans", seed=seed), effort="fast", **keys)
    result = pipeline.run_inference(pipeline.dataset.get_split("test").get_data(0))
    assert pipeline.options.seed == 7
    assert result["stream"] == o3d_nir.encode("scans/a.ply", seed=7, voxel_size=2, effort="fast")
    assert np.array_equal(result["point"], o3d_nir.decode(result["stream"]).positions)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("--pipeline.qualty 3", 2, "did you mean quality"),
        ("--model MultiscaleGeometri", 2, "did you mean MultiscaleGeometry"),
        ("--model.nonsense -1", 2, "model.nonsense"),
        ("--quality 3", 2, "--pipeline.quality"),
        ("--pipeline.quality", 2, "needs a value"),
        ("--device cuda:99", 2, "not available"),
        ("--ckpt_path scans", 1, "not a checkpoint"),
        ("--pipeline.fields [nope]", 1, "a: no field nope"),
    ],
)
def test_a_wrong_argument_is_explained(cli, arguments, status, cause):
    assert cause in cli(f"{RUN} {arguments}", status).err


def test_a_checkpoint_replaces_the_fit_of_its_own_cloud_only():
    def run(method, ckpt_path=None):
        short = {"steps": 40}
        model = MultiscaleGeometry(ckpt_path=ckpt_path, attribute={"splitting": short, "filtering": short})
        pipeline = PointCloudCompression(model, CloudFolder("scans", pattern="a.*"), quality=9, force=True)
        stages = set()
        pipeline.progress = lambda stage, done, total: stages.add(stage.split()[0])
        return getattr(pipeline, method)()[0].bytes, "fitting" in stages

    o3d_nir.write("scans/a.ply", knot(48), force=True)
    size, fitted = run("run_train")
    assert fitted
    assert run("run_train") == run("run_test", LOGS / "checkpoint") == (size, False)
    o3d_nir.write("scans/a.ply", knot(47), force=True)
    assert run("run_test", LOGS / "checkpoint")[1]
