import errno
import os
import subprocess
import sys

import pytest

from o3d_nir.errors import InputError
from o3d_nir.files import atomic_output, check_output


def test_a_file_appears_only_when_whole_and_with_normal_permissions(tmp_path):
    path, ordinary = tmp_path / "a", tmp_path / "b"
    with atomic_output(path) as file:
        file.write(b"points")
        assert not path.exists()
    ordinary.touch()
    assert path.read_bytes() == b"points"
    assert path.stat().st_mode == ordinary.stat().st_mode
    assert sorted(tmp_path.iterdir()) == [path, ordinary]


def test_only_force_replaces_a_file_and_a_private_one_stays_private(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    path.chmod(0o600)
    with pytest.raises(InputError, match="--force"), atomic_output(path):
        pass
    assert path.read_bytes() == b"old"
    with atomic_output(path, force=True) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(InputError, match="exists"), atomic_output(path):
        path.write_bytes(b"theirs")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"theirs"]


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), InputError)],
)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure, seen):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(seen), atomic_output(path, force=True) as file:
        file.write(b"half")
        raise failure
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_drive_without_hard_links_works(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with atomic_output(tmp_path / "a") as file:
        file.write(b"points")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"points"]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "real").touch()
    (tmp_path / "link").symlink_to("real")
    with atomic_output(tmp_path / "link", force=True) as file:
        file.write(b"points")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"points"


@pytest.mark.parametrize(("name", "cause"), [(".", "a folder"), ("pipe", "a device"), ("no/a", "no folder")])
def test_an_impossible_output_is_refused_early_even_with_force(tmp_path, name, cause):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, force=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals")
@pytest.mark.parametrize(("stop", "left"), [("SIGHUP", 0), ("SIGKILL", 1)])
def test_a_draft_goes_with_its_run_or_at_the_next(tmp_path, stop, left):
    script = f"""
import os, signal
from o3d_nir import cli, files
def work(_):
    with files.atomic_output("a.nir"):
        os.kill(os.getpid(), signal.{stop})
signal.signal(signal.SIGHUP, signal.SIG_DFL)
cli._dispatch = work
cli.main([])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert len(list(tmp_path.iterdir())) == left
    with atomic_output(tmp_path / "b.nir"):
        other = "from o3d_nir.files import atomic_output\nwith atomic_output('c.nir'): pass"
        subprocess.run([sys.executable, "-c", other], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b.nir", "c.nir"]
