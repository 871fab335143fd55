import pickle
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from o3d_nir.errors import InputError, UsageError
from o3d_nir.points2pix.checkpoints import Checkpoint
from o3d_nir.points2pix.training import train


@pytest.mark.parametrize("epoch", [1, 2])
def test_a_resumed_run_ends_as_a_whole_one_does(tiny, epoch):
    keys = {
        "model__average": 0.9,
        "model__generator__norm": "batch",
        "model__discriminator__norm": "spectral",
        "pipeline__max_epochs": 3,
        "pipeline__save_ckpt_freq": 1,
        "pipeline__optimizer": {"decay": 0.9, "head_start": 0.4},
    }
    train(tiny(**keys))
    files = sorted(Path("logs").rglob("ckpt_*"))
    whole = {key: value.clone() for key, value in load_file(files[-1]).items()}
    for file in files[epoch:]:
        file.unlink()
    train(tiny(**keys, model__seed=1))
    torch.testing.assert_close(load_file(files[-1]), whole, rtol=0, atol=0)


def test_tensorboard_gets_the_losses_and_a_sheet(checkpoint):
    tags = EventAccumulator(str(checkpoint.parents[1])).Reload().Tags()
    assert {"train/l1", "train/adversarial", "train/discriminator", "val/ssim"} <= set(tags["scalars"])
    assert tags["images"] == ["val/samples"]


def test_a_pickle_is_refused_and_not_run():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    Path("ckpt.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="not a Points2Pix checkpoint"):
        Checkpoint.open(Path("ckpt.safetensors"))
    assert not Path("ran").exists()


def test_a_cut_checkpoint_is_refused(checkpoint):
    Path("cut").write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        Checkpoint.open(Path("cut"))


def test_a_checkpoint_names_no_folder_of_its_makers(checkpoint):
    assert checkpoint.parents[2].name.encode() not in checkpoint.read_bytes()


def test_a_checkpoint_of_another_design_is_refused_by_the_key(tiny, checkpoint):
    with pytest.raises(UsageError, match=r"model\.border 4, not 5"):
        train(tiny(model__border=5, model__ckpt_path=str(checkpoint)))


@pytest.mark.usefixtures("tiny")
def test_a_missing_checkpoint_is_named(cli):
    assert "no checkpoint at logs/Points2Pix" in cli("points2pix test -c tiny.yml", 1).err
    assert "at nowhere" in cli("points2pix train -c tiny.yml --set model.ckpt_path=nowhere", 1).err
