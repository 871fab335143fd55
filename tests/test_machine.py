import os
import subprocess
import sys
from pathlib import Path

import pytest

from o3d_nir import machine
from o3d_nir.workers import IN_PROCESS, start_workers

MIB = 1 << 20


@pytest.mark.parametrize(
    ("line", "folder", "limit", "use", "cached"),
    [
        ("0::/jobs/one", "", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/jobs/one",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_the_tightest_cgroup_limits_the_memory(tmp_path, line, folder, limit, use, cached):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    for name, most in {"jobs": 100 * MIB, "jobs/one": 2**62 if folder else "max"}.items():
        group = tmp_path / "sys/fs/cgroup" / folder / name
        group.mkdir(parents=True)
        (group / limit).write_text(f"{most}\n")
        (group / use).write_text(f"{70 * MIB}\n")
        (group / "memory.stat").write_text(f"anon 1\n{cached} {30 * MIB}\n")
    assert (machine.total_memory(tmp_path), machine.available_memory(tmp_path)) == (100 * MIB, 60 * MIB)


def test_a_small_container_gets_no_workers(monkeypatch):
    monkeypatch.setattr(machine, "_cgroups", lambda _: [(3000 * MIB, 0)])
    with start_workers() as pool:
        assert pool is IN_PROCESS


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")
def test_with_no_home_the_cache_is_a_temporary_folder_that_nobody_else_can_write(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setattr(machine, "user_cache_path", lambda name: tmp_path / "home" / name)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder = machine.cache_folder()
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)
    folder.chmod(0o777)
    assert machine.cache_folder() is None


def test_a_folder_is_coded_where_no_cache_can_be_written(tmp_path):
    script = """
import o3d_nir, o3d_nir.machine
o3d_nir.machine.cache_folder = lambda *_: None
o3d_nir.encode_folder("in", "archive", effort="fast", workers=1)
assert o3d_nir.decode_folder("archive", "out", workers=1).coded == 1
"""
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.xyz").write_text("0 0 0\n1 1 1\n2 2 2\n")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert Path(tmp_path, "out/a.xyz").read_text() == "0 0 0\n1 1 1\n2 2 2\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_the_threads_of_torch_do_not_spin_for_long():
    env = {key: value for key, value in os.environ.items() if key != "GOMP_SPINCOUNT"}
    command = [sys.executable, "-c", "import o3d_nir, torch"]
    done = subprocess.run(command, env=env | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True)
    assert "GOMP_SPINCOUNT = '1000'" in done.stderr
