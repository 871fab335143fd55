from pathlib import Path

import pytest

import o3d_nir
from o3d_nir.demo import knot

SHORT = {"model.occupancy.steps": 100, "model.attribute.splitting.steps": 100}


def test_trained_weights_gain_on_a_new_cloud_and_are_left_out_where_they_do_not_pay(ball):
    Path("in").mkdir()
    o3d_nir.write("in/a.ply", knot(96))
    assert o3d_nir.train("in", "mine.safetensors", overrides=SHORT).epochs == 1
    assert "Nothing was left" in o3d_nir.train("in", "mine.safetensors").notes[0]
    for tiles in ({}, {"tile_rows": 20_000}):
        plain, data = (
            o3d_nir.encode(knot(97), effort="fast", **tiles, **more)
            for more in ({}, {"model": "mine.safetensors"})
        )
        assert len(data) < len(plain)
        assert o3d_nir.decode(data) == knot(97)
    assert o3d_nir.encode(ball(3), effort="fast", model="mine.safetensors") == o3d_nir.encode(
        ball(3), effort="fast"
    )
    o3d_nir.encode_folder("in", "out", effort="fast", workers=1)
    runs = [
        o3d_nir.encode_folder("in", "out", effort="fast", workers=1, model="mine.safetensors")
        for _ in range(2)
    ]
    assert [run.coded for run in runs] == [1, 0]


def test_the_scan_coders_networks_are_trained_too(cli, lidar):
    Path("in").mkdir()
    o3d_nir.write("in/a.bin", lidar(32, 2000))
    assert "scan" in cli("train in mine.safetensors").out
    plain, data = (
        o3d_nir.encode(lidar(31, 2000), effort="fast", **more) for more in ({}, {"model": "mine.safetensors"})
    )
    assert len(data) < len(plain)
    assert o3d_nir.decode(data) == lidar(31, 2000)


def test_another_file_is_neither_taken_for_a_checkpoint_nor_replaced(cli):
    Path("in").mkdir()
    o3d_nir.write("in/a.ply", knot(48))
    for command in ("encode in/a.ply a.nir --model in/a.ply", "train in in/a.ply --force"):
        assert "not a checkpoint" in cli(command, 1).err
    assert o3d_nir.read("in/a.ply") == knot(48)


@pytest.mark.parametrize("archived", [False, True])
def test_a_folder_is_a_torch_dataset(archived, ball):
    from torch.utils.data import DataLoader, Dataset

    Path("in").mkdir()
    for radius in (3, 4):
        o3d_nir.write(f"in/{radius}.ply", ball(radius))
    o3d_nir.encode_folder("in", "out", effort="fast", workers=1)
    dataset = o3d_nir.open_dataset("out" if archived else "in")
    assert isinstance(dataset, Dataset)
    (batch,) = DataLoader(dataset, 2, collate_fn=dataset.collate, num_workers=int(archived))
    assert batch["name"] == ["3.ply", "4.ply"]
    assert (batch["point"][1].numpy() == ball(4).positions).all()
