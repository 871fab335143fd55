"""One measured point of a rate-distortion curve, and tables of such records as CSV."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

from o3d_nir.files import atomic_output

OURS = "o3d-nir"
"""How the name of each of our own codecs starts."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class Result:
    """`bpp` is the rate that the task counts. None stands for a figure that was not measured.

    `*_s`, `*_cpu_s` and `*_peak_mb` are of a whole command, and `*_warm_s` of a call in a running process.
    """

    cloud: str
    codec: str
    task: str
    bpp: float
    setting: str = ""
    points: int | None = None
    peak: float | None = None
    bytes: int | None = None
    geometry_bytes: int | None = None
    d1_psnr: float | None = None
    d2_psnr: float | None = None
    y_psnr: float | None = None
    cb_psnr: float | None = None
    cr_psnr: float | None = None
    encode_s: float | None = None
    decode_s: float | None = None
    encode_cpu_s: float | None = None
    decode_cpu_s: float | None = None
    encode_warm_s: float | None = None
    decode_warm_s: float | None = None
    encode_peak_mb: float | None = None
    decode_peak_mb: float | None = None


Curves = dict[str, list[Result]]
"""The results of each codec, for one cloud and task."""


def group(results: Iterable[Result]) -> dict[tuple[str, str], Curves]:
    """The curves of each cloud and task."""
    groups: dict[tuple[str, str], Curves] = defaultdict(dict)
    for result in results:
        groups[result.cloud, result.task].setdefault(result.codec, []).append(result)
    return dict(groups)


def write_csv(path: Path, kind: type, records: Iterable[Any]) -> None:
    """Replace `path` with a table of records, all of the dataclass `kind`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in fields(kind))
    writer.writerows(map(_cell, astuple(record)) for record in records)
    with atomic_output(path, force=True) as file:
        file.write(text.getvalue().encode())


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"  # a spreadsheet would run a file name that looks like a formula
    return round(value, 6) if isinstance(value, float) else value
