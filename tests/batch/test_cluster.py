"""A real Dask scheduler and two workers, started with the commands in docs/large.md."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

import o3d_nir

distributed = pytest.importorskip("distributed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster(tmp_path, samples):
    """A client, and each process by its id."""
    port = str(free_port())
    for sample in samples:
        sample.code = sample.code.replace("8786", port)
    scheduler, worker = samples[0].commands
    assert all(words[words.index("--host") + 1] == "127.0.0.1" for words in (scheduler, worker))
    (tmp_path / "elsewhere").mkdir()
    env = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path / "elsewhere")}
    with ExitStack() as stack:
        processes = {}
        # With no nanny, a killed worker stays dead.
        for words in (scheduler, [*worker, "--no-nanny"], [*worker, "--no-nanny"]):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-m", *words], cwd="elsewhere", env=env)
            )
            stack.callback(process.kill)
            processes[process.pid] = process
        client = stack.enter_context(distributed.Client(f"tcp://127.0.0.1:{port}", timeout=300))
        client.wait_for_workers(2, timeout=300)
        yield client, processes


def test_a_cluster_gives_the_bytes_of_a_local_run_even_if_a_worker_is_killed(
    cluster, samples, cli, plant, scan, ball, contents
):
    client, processes = cluster
    address, pids = client.scheduler.address, client.run(os.getpid)
    plant("in", {f"{i:03}.bin": scan(i) for i in range(24)} | {"calib.txt": "P0: 1 2 3"})
    o3d_nir.write("ball.ply", ball(30))
    tiles = {"tile_rows": 1500, "quality": 5, "effort": "fast"}
    o3d_nir.encode_folder("in", "local", effort="fast", workers=1)

    sockets = [one for pid in processes for one in psutil.Process(pid).net_connections()]
    assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}

    samples[1].run()
    assert contents("remote") == contents("local")
    assert o3d_nir.encode("ball.ply", scheduler=address, **tiles) == o3d_nir.encode("ball.ply", **tiles)
    worked = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(worked.values()) > 0 and sum(worked.values()) > 25

    killed = []

    def kill_a_busy_worker(stage, done, total):
        busy = [worker for worker, tasks in client.processing().items() if tasks]
        if 0 < done < total / 2 and busy and not killed:
            killed.append(processes[pids[busy[0]]])
            killed[0].kill()

    o3d_nir.encode_folder("in", "wounded", effort="fast", scheduler=address, progress=kill_a_busy_worker)
    assert killed[0].wait() < 0 and len(client.nthreads()) == 1
    assert contents("wounded") == contents("local")
    cli(f"decode wounded back --scheduler {address}")
    assert contents("back") == contents("in")


def test_a_scheduler_that_does_not_answer_is_one_line(cli, plant, monkeypatch):
    plant("in", {"notes.md": "no cloud"})
    monkeypatch.setattr("o3d_nir.workers._PATIENCE", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert (
            "no Dask scheduler" in cli(f"encode in out --scheduler 127.0.0.1:{deaf.getsockname()[1]}", 1).err
        )
