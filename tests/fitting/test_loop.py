import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from o3d_nir.codecs.coordinate.layout import Architecture
from o3d_nir.codecs.coordinate.networks import AttributeNetwork, Optimisation
from o3d_nir.errors import InputError
from o3d_nir.fitting import loop
from o3d_nir.fitting.loop import Runtime, Schedule, fit
from o3d_nir.progress import silent

STEPS = 40
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def sample(generator):
    positions = torch.rand(64, 3, generator=generator, device=generator.device)
    return positions, positions


def fresh():
    torch.manual_seed(0)
    recipe = Optimisation(1e-5, 1024, "linear", 1e-4, 0.99, 1e-2, warmup=0.5, settling=0.25)
    return AttributeNetwork(Architecture(1, True, 16, 8, 1, 3), recipe)


def fitted(device="cpu", progress=silent, **runtime):
    network = fresh().to(device)
    fit(network, sample, Schedule(STEPS, 1e-2), 0, "fitting", progress, Runtime(**runtime))
    return network


def parameters(network):
    return torch.nn.utils.parameters_to_vector(network.parameters())


def error(network, device="cpu"):
    batch = sample(torch.Generator(device).manual_seed(1))
    return network.distortion(network(batch), batch[1]).item()


@pytest.mark.parametrize("decoupled", [False, True])
def test_torchs_own_optimiser_takes_the_same_steps(monkeypatch, decoupled):
    schedule, generator = Schedule(STEPS, 1e-2), torch.Generator().manual_seed(0)
    network = fresh()
    settings = replace(network.adam_settings(schedule), decoupled=decoupled)
    monkeypatch.setattr(AttributeNetwork, "adam_settings", lambda *_: settings)
    optimizer, scheduler = network.get_optimizer(schedule)
    for step in range(1, STEPS + 1):
        batch = sample(generator)
        optimizer.zero_grad()
        network.get_loss(network(batch), batch).backward()
        optimizer.step()
        scheduler.step()
        with torch.no_grad():
            network.after_step(step / STEPS)
    assert torch.equal(parameters(network), parameters(fitted()))


def test_a_fit_does_not_import_torchs_compiler():
    script = "import runpy, sys; runpy.run_path(sys.argv[1])['fitted']()"
    script += "; assert 'torch._dynamo' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, __file__], check=True)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_fit_resumed_after_ctrl_c_ends_as_an_unbroken_one(tmp_path, device):
    def press(stage, done, total):
        if done == 11:
            signal.raise_signal(signal.SIGINT)

    runtime = {"checkpoint": tmp_path / "new" / "fit.safetensors", "cuda_graph": True}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    try:
        with pytest.raises(KeyboardInterrupt):
            fitted(device, press, **runtime)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    steps = []
    resumed = fitted(device, lambda stage, done, total: steps.append(done), **runtime)
    assert steps == list(range(13, STEPS + 1))
    assert torch.equal(parameters(resumed), parameters(fitted(device)))


def test_a_finished_fit_is_loaded_without_a_step(tmp_path):
    first = fitted(checkpoint=tmp_path / "fit.safetensors")
    again = fitted(progress=lambda *_: pytest.fail("took a step"), checkpoint=tmp_path / "fit.safetensors")
    assert torch.equal(parameters(first), parameters(again))


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"network": Toucher(tmp_path / "touched")}, tmp_path / "fit.safetensors")
    with pytest.raises(InputError, match="delete it"):
        fitted(checkpoint=tmp_path / "fit.safetensors")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("kept", [0, 10, 3000, -30])
def test_a_truncated_checkpoint_is_refused(tmp_path, kept):
    path = tmp_path / "fit.safetensors"
    fitted(checkpoint=path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="not a checkpoint"):
        fitted(checkpoint=path)


def test_tensorboard_gets_the_loss_and_the_rate(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    fitted(log_dir=tmp_path)
    log = events.EventAccumulator(str(tmp_path)).Reload()
    assert log.Scalars("loss")[-1].step == STEPS
    assert log.Scalars("learning_rate")[-1].value == pytest.approx(1e-4 + (1e-2 - 1e-4) / STEPS)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_mixed_precision_fits_about_as_well(monkeypatch, device):
    monkeypatch.setattr(loop, "has_bfloat16", lambda device: True)
    full, mixed = fitted(device), fitted(device, mixed_precision=True, cuda_graph=True)
    assert not torch.equal(parameters(full), parameters(mixed))
    assert error(mixed, device) < 1.2 * error(full, device) < 0.1  # grey would give 0.25
