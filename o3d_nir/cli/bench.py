"""`o3d-nir bench`."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from o3d_nir import extras
from o3d_nir.bench.results import Result, write_csv
from o3d_nir.bench.tasks import METRICS, TASKS
from o3d_nir.cli import arguments
from o3d_nir.cli.output import say, show_table
from o3d_nir.codecs.base import Effort
from o3d_nir.errors import InputError, UsageError
from o3d_nir.files import reporting

if TYPE_CHECKING:
    from o3d_nir.bench.bd_rate import Delta
    from o3d_nir.bench.codec import Codec

_COLUMNS = {
    "bytes": ("file bytes", ","),
    "bpp": ("bpp", ".4f"),
    **{metric: (f"{label} dB", ".2f") for metric, label in METRICS.items()},
    "encode_s": ("enc s", ".2f"),
    "encode_warm_s": ("warm s", ".2f"),
    "encode_peak_mb": ("enc MB", ".0f"),
    "decode_s": ("dec s", ".2f"),
    "decode_warm_s": ("warm s", ".2f"),
    "decode_peak_mb": ("dec MB", ".0f"),
}
_PEER_NEEDS = {"gpcc": "needs a voxelised cloud", "draco": "needs a voxelised cloud and an exact task"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("clouds", type=Path, nargs="*", metavar="CLOUD", help="with none, only the --anchors are compared")
    add("--out", type=Path, default="bench", metavar="FOLDER", help="for tables and plots (default: bench)")
    arguments.add_force(parser)

    add = parser.add_argument_group("what to measure").add_argument
    add("--tasks", type=_tasks, default=TASKS, metavar="A,B", help=f"of {', '.join(TASKS)} (default: all)")
    add(
        "--qualities",
        type=qualities,
        default=range(1, 10),
        metavar="Q,Q",
        help="the points of each lossy curve (default: all of 1 to 9)",
    )
    add("--d2", action="store_true", help="score lossy geometry by D2 as well as D1")
    add("--warm", action="store_true", help="code each point again, to time it in a running process")

    group = parser.add_argument_group("how o3d-nir encodes")
    group.add_argument("--effort", choices=get_args(Effort), help="as for encode")
    group.add_argument(
        "--config", action="append", metavar="FILE_OR_NAME", help="as for encode; repeat it for a curve each"
    )
    arguments.add_set(group)

    add = parser.add_argument_group("what to compare with").add_argument
    add("--tmc3", metavar="PROGRAM", help="run G-PCC, with this copy of MPEG's tmc3")
    add("--draco", action="store_true", help="run Draco on the exact tasks; needs DracoPy")
    add(
        "--anchors",
        type=Path,
        action="append",
        default=[],
        metavar="CSV",
        help="recorded figures, such as an earlier results.csv; may be repeated",
    )
    add(
        "--range",
        type=_span,
        action="append",
        default=[],
        metavar="TASK[:ANCHOR]=LOW:HIGH",
        help="the dB of D1 or Y that a BD-rate covers (default: what both curves do); may be repeated",
    )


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
        path.open("rb").close()  # a misspelt name should not come to light after an hour's work
    if not args.force and [*args.out.glob("*.png"), *args.out.glob("*.csv")]:
        raise InputError(f"{args.out} holds tables or plots already; choose another --out, or pass --force")
    make_folder(args.out)

    measured = _measure(args, codecs) if args.clouds else []
    results = [result for result in combine(measured, recorded) if result.task in args.tasks]
    if not results:
        raise InputError("the --anchors hold no results of o3d-nir for these tasks; name a cloud to measure")
    found = list(deltas(results, dict(args.range)))
    write_csv(args.out / "bd-rates.csv", Delta, found)
    plot_all(results, args.out)
    _show_results(measured)
    _show_deltas(found)
    for path, rows in recorded:
        if measured and len(combine(measured, [(path, rows)])) == len(measured):
            say(f"{path} has no row for these clouds and tasks; a cloud is known by its file's name")
    for key, _ in args.range:
        if not any(key in (delta.task, f"{delta.task}:{delta.anchor}") for delta in found):
            say(f"--range {key} matched no pair of curves")
    print(f"Tables and plots are in {args.out}")


def qualities(text: str) -> list[float]:
    try:
        return list(dict.fromkeys(float(number) for number in text.split(",")))
    except ValueError:
        raise ArgumentTypeError("give numbers with commas between, such as 1,3,5") from None


def make_folder(path: Path) -> None:
    with reporting("create the folder", path):
        path.mkdir(parents=True, exist_ok=True)


def _show_results(results: Sequence[Result]) -> None:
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
    ours = [Nir(config, overrides, args.qualities, args.warm) for config in args.config or [None]]
    if len({codec.name for codec in ours}) < len(ours):
        raise UsageError("curves are named after the configs' files, so their names must differ")
    codecs: list[Codec] = [*ours]
    if args.tmc3:
        codecs.append(Gpcc(args.tmc3))
    if args.draco:
        extras.require("draco", "--draco")
        from o3d_nir.bench.draco import Draco

        codecs.append(Draco(args.warm))
    return codecs


def _measure(args: Namespace, codecs: Sequence[Codec]) -> list[Result]:
    from o3d_nir.bench.measure import measure
    from o3d_nir.cli.waiting import progress_bars

    tasks = [task for name, task in TASKS.items() if name in args.tasks]
    results: list[Result] = []
    with progress_bars() as progress:
        for path in args.clouds:
            for result in measure(path, codecs, tasks, args.d2, progress):
                results.append(result)
                write_csv(args.out / "results.csv", Result, results)  # an interrupted run keeps its points
    if not results:
        raise InputError("nothing to measure: these tasks need colour, or a model that codes exactly")
    for path, peer in product(args.clouds, ["gpcc"] * bool(args.tmc3) + ["draco"] * args.draco):
        if not any(row.cloud == path.stem and row.codec.startswith(peer) for row in results):
            say(f"{peer} did not run on {path}: it {_PEER_NEEDS[peer]}")
    return results


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _tasks(text: str) -> list[str]:
    names = arguments.names(text)
    if not names or not set(names) <= TASKS.keys():
        raise ArgumentTypeError(f"choose from {', '.join(TASKS)}")
    return names


def _span(text: str) -> tuple[str, tuple[float, float]]:
    found = re.fullmatch(r"(([\w-]+)(?::.+)?)=(\d+\.?\d*):(\d+\.?\d*)", text)
    if not found or found[2] not in TASKS or float(found[3]) >= float(found[4]):
        raise ArgumentTypeError("give a task and a rising range, such as lossy-geometry:gpcc-octree=62:70.3")
    return found[1], (float(found[3]), float(found[4]))
