"""`o3d-nir bench`."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from o3d_nir.bench.results import Result, write_csv
from o3d_nir.bench.tasks import METRICS, TASKS
from o3d_nir.cli import arguments
from o3d_nir.cli.output import say, show_table
from o3d_nir.encoder.interface import Effort
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import check_output

if TYPE_CHECKING:
    from o3d_nir.bench.bd_rate import Delta
    from o3d_nir.bench.codec import Codec

_COLUMNS = {
    "bytes": ("bytes", ","),
    "bpp": ("bpp", ".4f"),
    **{metric: (f"{label} dB", ".2f") for metric, label in METRICS.items()},
    "encode_s": ("enc s", ".2f"),
    "encode_warm_s": ("warm", ".2f"),
    "encode_peak_mb": ("MB", ".0f"),
    "decode_s": ("dec s", ".2f"),
    "decode_warm_s": ("warm", ".2f"),
    "decode_peak_mb": ("MB", ".0f"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("clouds", type=Path, nargs="*", metavar="CLOUD", help="with none, only the --anchors are compared")
    add(
        "--out",
        type=Path,
        default=Path("bench"),
        metavar="FOLDER",
        help="for tables and plots (default: bench)",
    )
    add(
        "--tasks",
        type=_tasks,
        default=list(TASKS),
        metavar="A,B",
        help=f"of {', '.join(TASKS)} (default: all)",
    )
    add("--qualities", type=_numbers, default=range(1, 10), metavar="Q,Q", help="(default: 1 to 9)")
    add("--effort", choices=get_args(Effort))
    add("--config", action="append", metavar="FILE_OR_NAME", help="one curve each; may be repeated")
    arguments.add_set(parser)
    add(
        "--anchors",
        type=Path,
        action="append",
        default=[],
        metavar="CSV",
        help="recorded figures; may be repeated",
    )
    add(
        "--range",
        type=_span,
        action="append",
        default=[],
        metavar="TASK[:ANCHOR]=LOW:HIGH",
        help="the range of D1 or Y for a BD-rate (default: what both curves cover); may be repeated",
    )
    add("--tmc3", metavar="PROGRAM", help="run G-PCC with this program")
    add("--no-draco", action="store_true", help="do not run Draco, even where DracoPy is installed")
    add("--no-warm", action="store_true", help="do not repeat each point in this process for its warm time")
    add("--d2", action="store_true", help="measure D2 as well for lossy geometry")
    arguments.add_force(parser)


def run(args: Namespace) -> None:
    from o3d_nir.bench.anchors import combine, read_anchors
    from o3d_nir.bench.bd_rate import Delta, deltas
    from o3d_nir.bench.plots import plot_all

    if not args.clouds and not args.anchors:
        raise UsageError("name a cloud to measure, or give the results of earlier runs with --anchors")
    if len({path.stem for path in args.clouds}) < len(args.clouds):
        raise UsageError("results are named after the clouds' files, so their names must differ")
    recorded = [read_anchors(path) for path in args.anchors]
    codecs = _codecs(args) if args.clouds else []
    for path in args.clouds:
        path.stat()
    args.out.mkdir(parents=True, exist_ok=True)
    if taken := [*args.out.glob("*.png"), *args.out.glob("*.csv")]:
        check_output(taken[0], args.force)

    measured = _measure(args, codecs) if args.clouds else []
    results = [result for result in combine(measured, recorded) if result.task in args.tasks]
    if not results or (args.clouds and not measured):
        raise InputError(
            "nothing to compare: no cloud has colour for these tasks, or no anchor is one of ours"
        )
    found = list(deltas(results, dict(args.range)))
    write_csv(args.out / "bd-rates.csv", Delta, found)
    plot_all(results, args.out)
    show_results(measured)
    _show_deltas(found)
    for key, _ in args.range:
        if not any(key in (delta.task, f"{delta.task}:{delta.anchor}") for delta in found):
            say(f"--range {key} matched no pair of curves")
    print(f"Tables and plots are in {args.out}")


def show_results(results: Sequence[Result]) -> None:
    for cloud in dict.fromkeys(result.cloud for result in results):
        own = [result for result in results if result.cloud == cloud]
        columns = {key: spec for key, spec in _COLUMNS.items() if any(getattr(row, key) for row in own)}
        rows = [(cloud, "codec", "setting", *(label for label, _ in columns.values()))]
        for row in own:
            cells = (_number(getattr(row, key), form) for key, (_, form) in columns.items())
            rows.append((row.task, row.codec, row.setting, *cells))
        show_table(rows, left=3)
        print()


def _show_deltas(found: Sequence[Delta]) -> None:
    rows = [("cloud", "task", "codec", "against", "on", "over dB", "rate")]
    for delta in found:
        span = "" if delta.low_db is None else f"{delta.low_db:.1f} to {delta.high_db:.1f}"
        rate = delta.remark if delta.percent is None else f"{delta.percent:+.1f}%"
        rows.append((delta.cloud, delta.task, delta.codec, delta.anchor, delta.metric, span, rate))
    if found:
        show_table(rows, left=7)
        print()


def _codecs(args: Namespace) -> list[Codec]:
    from o3d_nir.bench.gpcc import Gpcc
    from o3d_nir.bench.nir import Nir
    from o3d_nir.config import parse_overrides

    overrides = parse_overrides(args.set) | ({"pipeline.effort": args.effort} if args.effort else {})
    ours = [Nir(config, overrides, args.qualities, not args.no_warm) for config in args.config or [None]]
    if len({codec.name for codec in ours}) < len(ours):
        raise UsageError("curves are named after the configs' files, so their names must differ")
    codecs: list[Codec] = [*ours]
    if args.tmc3:
        codecs.append(Gpcc(args.tmc3))
    if not args.no_draco and find_spec("DracoPy"):
        from o3d_nir.bench.draco import Draco

        codecs.append(Draco(not args.no_warm))
    return codecs


def _measure(args: Namespace, codecs: Sequence[Codec]) -> list[Result]:
    from o3d_nir.bench.measure import measure
    from o3d_nir.cli.waiting import announce_compiling, progress_bars

    tasks = [task for name, task in TASKS.items() if name in args.tasks]
    results: list[Result] = []
    with announce_compiling(), progress_bars() as progress:
        for path in args.clouds:
            for result in measure(path, codecs, tasks, args.d2, progress):
                results.append(result)
                write_csv(args.out / "results.csv", Result, results)  # an interrupted run keeps its points
    return results


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _tasks(text: str) -> list[str]:
    names = arguments.names(text)
    if not names or not set(names) <= TASKS.keys():
        raise ArgumentTypeError(f"choose from {', '.join(TASKS)}")
    return names


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise ArgumentTypeError("give numbers with commas between, such as 1,3,5") from None


def _span(text: str) -> tuple[str, tuple[float, float]]:
    found = re.fullmatch(r"(([\w-]+)(?::.+)?)=(\d+\.?\d*):(\d+\.?\d*)", text)
    if not found or found[2] not in TASKS or float(found[3]) >= float(found[4]):
        raise ArgumentTypeError("give a task and a rising range, such as lossy-geometry:gpcc-octree=62:70.3")
    return found[1], (float(found[3]), float(found[4]))
