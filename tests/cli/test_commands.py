import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import o3d_nir
from o3d_nir.cli import COMMANDS
from o3d_nir.cli.waiting import progress_bars

pytestmark = pytest.mark.usefixtures("workspace")

ENCODE = "encode scan.ply a.nir --effort fast"


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_without_options_the_file_comes_back(cli):
    summary = strict_json(cli(f"{ENCODE} --json").out)
    cli("decode a.nir back.ply")
    assert Path("back.ply").read_bytes() == Path("scan.ply").read_bytes()
    size, rows = Path("a.nir").stat().st_size, len(o3d_nir.read("scan.ply"))
    assert (summary["bytes"], summary["rows_in"], summary["rows_out"]) == (size, rows, rows)
    assert summary["bits_per_point"] == 8 * size / rows
    assert summary["ratio"] == Path("scan.ply").stat().st_size / size
    assert (summary["losses"], summary["quality"]) == ([], None)


def test_the_summary_gives_the_quality_that_compare_measures(cli):
    summary = strict_json(cli(f"{ENCODE} --quality 3 --json").out)
    cli("decode a.nir back.ply")
    for other in ("back.ply", "a.nir"):
        measured = strict_json(cli(f"compare scan.ply {other} --json").out)
        for key in ("d1_psnr", "y_psnr", "max_error"):
            assert summary["quality"][key] == pytest.approx(measured[key])
    assert f"{measured['y_psnr']:.2f} dB" in cli(f"{ENCODE} --quality 3 --force").out
    assert "estimated normals" in cli("compare scan.ply back.ply").out


def test_json_stays_valid_when_nothing_differs(cli):
    assert strict_json(cli("compare scan.ply scan.ply --json").out)["d1_psnr"] == "inf"


def test_an_empty_cloud_has_no_rate(cli):
    o3d_nir.write("scan.ply", np.empty((0, 3), np.float32), force=True)
    assert strict_json(cli(f"{ENCODE} --quality 5 --json").out)["bits_per_point"] is None
    assert "bits per" not in cli("info a.nir").out


def test_info_accounts_for_every_byte(cli):
    o3d_nir.write("scan.ply", np.random.default_rng(0).normal(0, 50, (500, 3)), force=True)
    cli(f"{ENCODE} --max-error 2")
    assert sum(strict_json(cli("info a.nir --json").out)["sections"].values()) == Path("a.nir").stat().st_size
    assert ["max", "error", "2"] in [line.split() for line in cli("info a.nir").out.splitlines()]


def test_decode_writes_the_chosen_fields(cli):
    cli(ENCODE)
    cli("decode a.nir red.csv --fields red")
    assert list(o3d_nir.read("red.csv").fields) == ["x", "y", "z", "red"]


def test_options_beat_the_config_and_leave_the_rest(cli):
    Path("c.yml").write_text("pipeline: {quality: 1, effort: fast, geometry_only: true}")
    cli("encode scan.ply a.nir --config c.yml --quality 8")
    assert Path("a.nir").read_bytes() == o3d_nir.encode(
        "scan.ply", quality=8, effort="fast", geometry_only=True
    )


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("", 2, "choose a command"),
        ("squeeze", 2, "squeeze"),
        ("encode scan.ply", 2, "OUT"),
        ("encode scan.ply a.nir --qualty 3", 2, "--qualty"),
        ("encode scan.ply a.nir --quality 0", 2, "from 1 to 9"),
        ("encode scan.ply a.nir --quality 3 --bpp 1", 2, "cannot be combined"),
        ("encode scan.ply a.nir --set efort=max", 2, "did you mean effort"),
        ("encode scan.ply scans/a.ply --force", 2, "*.nir"),
        ("encode scan.ply a.nir --fields nope", 1, "no field nope"),
        ("encode 'no\nfile.ply' a.nir", 1, r"no\nfile.ply"),
        ("encode scan.ply nowhere/a.nir", 1, "no folder"),
        ("encode missing.ply cut.nir", 1, "--force"),
        ("decode cut.nir scan.ply", 1, "--force"),
        ("decode scan.ply scans/../scan.ply --force", 2, "is the input"),
        ("decode scan.ply back.ply", 1, "scan.ply"),
        ("decode cut.nir back.ply", 1, "cut.nir"),
        ("decode cut.nir back.jpg", 1, "suffix"),
        ("info cut.nir", 1, "cut.nir"),
        ("compare scan.ply scan.ply --peak 0", 2, "peak"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(cli, arguments, status, cause):
    Path("cut.nir").write_bytes(o3d_nir.encode(np.eye(3), effort="fast")[:-3])
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    printed = cli(arguments, status)
    assert cause in printed.err
    assert not printed.out
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_ctrl_c_while_writing_leaves_nothing(cli, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    assert "interrupted" in cli(ENCODE, 130).err
    assert sorted(path.name for path in Path().iterdir()) == ["scan.ply", "scans"]


def libraries_loaded_by(commands):
    script = f"""if True:
        import contextlib, sys
        from o3d_nir.cli import main
        for command in {commands!r}:
            with contextlib.suppress(SystemExit):
                assert main(command.split()) == 0
        print(*sys.modules)
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(printed.stdout.splitlines()[-1].split())


def test_help_info_and_decode_load_only_what_they_need(cli):
    cli(f"{ENCODE} --quality 5")
    heavy = {"torch", "open3d", "matplotlib", "rich", "scipy.linalg", "o3d_nir.config"}
    quick = ["--help", "--version", "info a.nir", *(f"{command} --help" for command in COMMANDS)]
    assert not libraries_loaded_by(quick) & {*heavy, "numba"}
    assert libraries_loaded_by(["decode a.nir back.ply"]) & {*heavy, "numba"} == {"numba"}


def test_a_first_run_says_once_that_it_is_compiling(tmp_path):
    script = "import numpy; from o3d_nir.spatial.nearest import nearest; nearest(*[numpy.arange(9)] * 2)"
    cold = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for announcements in (1, 0):
        done = subprocess.run(
            [sys.executable, "-c", script], env=cold, capture_output=True, text=True, check=True
        )
        assert done.stderr.count("compiling") == announcements


@pytest.mark.parametrize("terminal", [True, False])
def test_bars_are_drawn_on_a_terminal_only(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bars() as progress:
        progress("[red]fitting", 1, 4)
    printed = capsys.readouterr()
    assert ("[red]fitting" in printed.err) == terminal
    assert not printed.out


def test_a_log_is_told_once_how_long_a_long_stage_takes(capsys, monkeypatch):
    with progress_bars() as progress:
        for second in range(30):
            monkeypatch.setattr(time, "monotonic", lambda second=second: second)
            progress("short", second, 40)
            progress("resumed", 5000 + second, 9000)
    assert capsys.readouterr().err == "o3d-nir: resumed: about 1 h 6 min to go\n"
