import csv
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import o3d_nir

pytest.importorskip("open3d")
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from o3d_nir.cli import main
from o3d_nir.datasets import CloudFolder
from o3d_nir.demo import knot
from o3d_nir.host import registry as host
from o3d_nir.models import MultiscaleGeometry
from o3d_nir.pipelines import PointCloudCompression

pytestmark = pytest.mark.usefixtures("workspace")

RUN = "run torch -c multiscale --dataset_path scans --pipeline.effort fast --pipeline.workers 1"
LOGS = Path("logs/MultiscaleGeometry_CloudFolder_torch")


def streams(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.nir")}


@pytest.mark.parametrize(("keys", "options"), [("", ""), ("--pipeline.quality=4", "--quality 4")])
def test_run_test_writes_the_command_lines_files_a_table_and_a_plot(cli, keys, options):
    cli(f"{RUN} --split test {keys}")
    rows = list(csv.DictReader((LOGS / "results.csv").read_text().splitlines()))
    assert [row["cloud"] for row in rows] == ["a.ply", "b.ply"]
    for row in rows:
        cli(f"encode scans/{row['cloud']} own.nir --effort fast --force {options}")
        assert Path(f"test/CloudFolder/{row['cloud']}.nir").read_bytes() == Path("own.nir").read_bytes()
        assert int(row["bytes"]) == Path("own.nir").stat().st_size
    assert Image.open(LOGS / "rate-distortion.png").width == (1200 if options else 600)
    assert "a.ply: " in next(LOGS.glob("log_test_*.txt")).read_text()


def test_workers_tiles_and_the_folders_grid_give_the_command_lines_files(cli):
    for name, scale in (("a", 0.0137), ("b", 0.0171)):
        o3d_nir.write(
            f"scans/{name}.ply", knot(48).positions * scale + 0.003 * np.sin(knot(48).positions), force=True
        )
    cli(f"{RUN} --split test --pipeline.workers 2 --pipeline.tile_rows 2000 --pipeline.quality 6")
    cli("encode scans own --effort fast --workers 1 --tile-rows 2000 --quality 6")
    cli("encode scans whole --effort fast --workers 1 --quality 6")
    assert streams("test/CloudFolder") == streams("own") != streams("whole")


def test_a_second_run_resumes_and_only_force_replaces_files(cli):
    command = f"{RUN} --split test --main_log_dir scans/logs --pipeline.qualities [2,8]"
    cli(command)
    first = streams("test/CloudFolder")
    assert sorted(first) == [f"quality-{quality}/{name}.ply.nir" for quality in (2, 8) for name in "ab"]
    assert cli(command).out.count("from an earlier run") == 4
    shutil.copy("scan.ply", "scans/a.ply")
    with pytest.raises(o3d_nir.InputError, match=r"2 of 4 failed.*--force"):
        PointCloudCompression(
            MultiscaleGeometry(attribute={"name": "MultiscaleAttribute"}),
            CloudFolder("scans"),
            **{"qualities": [2, 8], "effort": "fast", "workers": 1, "main_log_dir": "scans/logs"},
        ).run_test()
    assert streams("test/CloudFolder") == first
    assert "earlier run" not in cli(f"{command} --force").out
    assert streams("test/CloudFolder") != first


def test_a_damaged_file_stops_no_other():
    Path("scans/a.ply").write_bytes(Path("scans/a.ply").read_bytes()[:-9])
    with pytest.raises(o3d_nir.InputError, match=r"1 of 2 failed.*a\.ply.*truncated"):
        PointCloudCompression(MultiscaleGeometry(), CloudFolder("scans"), effort="fast", workers=1).run_test()
    assert list(streams("test")) == ["CloudFolder/b.ply.nir"]


def test_any_dataset_is_compressed_through_its_own_loader():
    from open3d.ml.datasets import Custom3D

    Path("custom/test").mkdir(parents=True)
    rows = np.column_stack([knot(48).positions, knot(48).colors])[:500]
    np.save("custom/test/one.npy", rows)
    dataset = Custom3D("custom", test_dir="test", train_dir="test", val_dir="test")
    PointCloudCompression(MultiscaleGeometry(), dataset, effort="fast").run_test()
    assert np.array_equal(o3d_nir.decode("test/Custom3D/one.nir").positions, rows[:, :3])


def test_pictures_compare_the_first_clouds(cli):
    cli(f"{RUN} --split test --pipeline.quality 3 --pipeline.pictures 1")
    assert [path.name for path in (LOGS / "pictures").iterdir()] == ["a.ply.png"]


def test_the_arguments_of_run_pipeline_py_are_understood():
    seed = np.random.default_rng(7)
    model = MultiscaleGeometry(name="MultiscaleGeometry", seed=seed, device="cpu", mode=None, ckpt_path=None)
    keys = {"seed": seed, "device": "cpu", "device_ids": [0], "split": "test", "voxel_size": "2e0"}
    pipeline = PointCloudCompression(model, CloudFolder("scans", seed=seed), effort="fast", **keys)
    result = pipeline.run_inference(pipeline.dataset.get_split("test").get_data(0))
    assert pipeline.options.seed == 7
    assert result["stream"] == o3d_nir.encode("scans/a.ply", seed=7, voxel_size=2, effort="fast")
    assert np.array_equal(result["point"], o3d_nir.decode(result["stream"]).positions)


def test_run_inference_codes_a_huge_cloud_in_tiles():
    keys = {"tile_rows": 1000, "effort": "fast", "workers": 1}
    result = PointCloudCompression(MultiscaleGeometry(), **keys).run_inference(o3d_nir.read("scan.ply"))
    assert result["stream"] == o3d_nir.encode(o3d_nir.read("scan.ply"), **keys)
    assert o3d_nir.info(result["stream"]).tiles > 1
    assert result["cloud"] == o3d_nir.read("scan.ply")


def test_the_hosts_own_script_drives_the_pipeline(samples, cli, monkeypatch):
    config, command = samples
    config.run()
    cli("run torch -c compress.py --dataset_path scans --split test")
    assert host.Config.load_from_file("compress.py").pipeline.name == "PointCloudCompression"
    if not (checkout := os.environ.get("OPEN3D_ML_CHECKOUT")):
        pytest.skip("the script is not in Open3D's wheel; set OPEN3D_ML_CHECKOUT to a clone of Open3D-ML")
    Path("test").rename("own")
    Path("Open3D-ML").symlink_to(checkout)
    command.run()
    assert streams("test") == streams("own") != {}


def test_a_pipeline_that_needs_pytorch3d_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch3d.renderer", None)
    monkeypatch.delitem(sys.modules, "o3d_nir.rendering.pytorch3d", raising=False)
    assert "pip install" in cli(f"{RUN} --pipeline.pictures 1 --pipeline.backend pytorch3d", 2).err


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
        ("--split test --pipeline.fields [nope] --dataset.pattern a*", 1, "a.ply: no field nope"),
        ("--pipeline.scheduler tcp://127.0.0.1:8786", 2, "cannot be combined"),
        ("-c kitti --dataset.val_splt 3", 2, "did you mean val_split"),
        ("-c kitti --dataset.val_split many", 2, "val_split cannot be"),
        ("--pipeline.test_on ALL", 2, "choose from test, validation"),
        ("--pipeline.fields '{a: 1, a: 2}'", 2, "repeats the key a"),
        ("-c kitti", 1, "must hold training/velodyne"),
        ("-c semantickitti", 1, "name the sequences that you have"),
        ("--batch_size 3", 2, "--pipeline.effort"),
        ("-p SemanticSegmentation", 2, "cannot run MultiscaleGeometry"),
    ],
)
def test_a_wrong_argument_is_explained(cli, arguments, status, cause):
    assert cause in cli(f"{RUN} {arguments}", status).err


def test_run_train_logs_the_validation_rate_resumes_and_run_test_uses_its_weights():
    def pipeline(ckpt_path=None, **keys):
        model = MultiscaleGeometry(
            ckpt_path=ckpt_path, occupancy={"steps": 60}, attribute={"splitting": {"steps": 60}}
        )
        dataset = CloudFolder("scans", splits={"train": "a*", "val": "b*", "test": "b*"})
        return PointCloudCompression(model, dataset, effort="fast", workers=1, **keys)

    o3d_nir.write("scans/a.ply", knot(96), force=True)
    o3d_nir.write("scans/b.ply", knot(97), force=True)
    (before,) = pipeline(main_log_dir="untrained").run_test()
    (validated,) = pipeline().run_train()
    assert validated.bytes < before.bytes
    board = EventAccumulator(str(next(Path("train_log").iterdir()))).Reload()
    assert [event.value for event in board.Scalars("validation/bpp")] == pytest.approx([validated.bpp])
    for trained in (pipeline(force=True), pipeline(LOGS / "checkpoint", main_log_dir="other", force=True)):
        assert trained.run_test()[0].bytes == validated.bytes
    weights = LOGS / "checkpoint/model.safetensors"
    assert streams("test/CloudFolder")["b.ply.nir"] == o3d_nir.encode(
        "scans/b.ply", effort="fast", model=weights
    )
    assert pipeline().run_inference(knot(97))["stream"] == o3d_nir.encode(
        knot(97), effort="fast", model=weights
    )
    pipeline(max_epochs=2).run_train()
    pipeline(max_epochs=2, main_log_dir="whole").run_train()
    assert weights.read_bytes() == next(Path("whole").rglob("*.safetensors")).read_bytes()


def test_a_checkpoint_folder_of_the_first_release_still_spares_its_cloud_the_fit():
    golden = Path(__file__).parents[1] / "golden"
    shutil.copytree(golden / "checkpoint", "old")
    o3d_nir.decode_file(golden / "archive/a.xyz.nir", "scans/a.xyz")
    model, dataset = MultiscaleGeometry(ckpt_path="old"), CloudFolder("scans", pattern="*.xyz")
    PointCloudCompression(model, dataset, workers=1).run_test()
    assert list(streams("test").values()) == list(streams("old").values())


def test_a_stock_models_bad_input_is_one_line(capsys):
    for split in ("train", "val"):
        Path("labelled", split).mkdir(parents=True)
        o3d_nir.write(
            f"labelled/{split}/a.ply", knot(48).with_fields({"label": np.full(len(knot(48)), 7, "u1")})
        )
    keys = "--dataset_path labelled --model.num_points 1024 --model.num_classes 2 --max_epochs 0"
    assert main(f"run torch -c randlanet-folder {keys}".split()) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("o3d-nir: RandLANet failed")
    assert "Traceback" in Path("logs/traceback.txt").read_text()
