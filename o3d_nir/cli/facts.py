"""Results as labelled lines for a person to read."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from o3d_nir.cli.arguments import STANDARD
from o3d_nir.cli.output import say, show_facts, show_json
from o3d_nir.errors import InputError

if TYPE_CHECKING:
    from o3d_nir.batch.runner import FolderSummary
    from o3d_nir.batch.training import TrainingSummary
    from o3d_nir.batch.verifying import Verified
    from o3d_nir.decoder.files import Restored
    from o3d_nir.decoder.info import Info
    from o3d_nir.encoder.summary import Summary
    from o3d_nir.metrics import Comparison
    from o3d_nir.metrics.fields import FullComparison

type Result = Summary | Restored | FolderSummary | Verified | TrainingSummary
Facts = Iterator[tuple[str, str]]


def report(args: Namespace, result: Result, lines: Facts) -> None:
    """What a command wrote. The files of a folder that failed get a line each, and fail the command."""
    with redirect_stdout(sys.stderr if getattr(args, "output", None) == STANDARD else sys.stdout):
        if args.json:
            show_json(result)
        else:
            written = getattr(result, "path", "") or getattr(args, "output", "")
            show_facts([("wrote", str(written)), *lines] if written else lines)
    if failures := getattr(result, "failures", ()):
        for failure in failures:
            say(failure)
        raise InputError(f"{len(failures):,} of the files failed")


def of_folder(summary: FolderSummary, verb: str) -> Facts:
    counts = f"{summary.coded:,} {verb}, {summary.copied:,} copied, {summary.up_to_date:,} up to date"
    yield "files", f"{counts}, {len(summary.failures):,} failed"
    if summary.replaced:
        yield "replaced", f"{summary.replaced:,} that an earlier run wrote"
    if summary.coded:
        yield verb, f"{summary.bytes_in:,} bytes to {summary.bytes_out:,}"
    yield from ending(summary)


def of_verified(verified: Verified, against_originals: bool) -> Facts:
    kinds = {
        "byte for byte": verified.exact_files,
        "as exact tables": verified.exact_tables,
        "with declared losses": verified.lossy,
    }
    yield "checked", "against the originals" if against_originals else "against the stored checksums"
    yield "whole", ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count) or "none"
    yield "failed", f"{len(verified.failures):,}"
    yield from ending(verified)


def of_differences(found: FullComparison) -> Facts:
    for name, error in found.fields.items():
        verdict = error.bound and f", {'within' if error.worst <= error.bound else 'beyond'} {error.bound:g}"
        yield name, f"differs in {error.rows:,} rows, by up to {error.worst:.6g}{verdict or ''}"
    for label, names in (("missing", found.missing_fields), ("added", found.added_fields)):
        if names:
            yield label, ", ".join(names)
    yield "order", "same" if found.same_order else "differs"
    yield "CRS", "same" if found.same_crs else "differs"
    yield "verdict", "exact, in every row and field" if found.exact else "the clouds differ"


def of_restored(restored: Restored) -> Facts:
    yield "rows", f"{restored.rows:,}"
    yield from _hash(restored.sha256)
    if restored.chunks_read < restored.chunks:
        yield "read", f"{restored.chunks_read:,} of {restored.chunks:,} chunks"
    yield from ending(restored)


def of_summary(summary: Summary) -> Facts:
    yield "size", f"{summary.bytes:,} bytes"
    if summary.ratio is not None:
        yield "ratio", f"{summary.ratio:,.1f} to 1"
    if summary.bits_per_point is not None:
        yield "rate", f"{summary.bits_per_point:.3f} bits per point"
    yield "rows", f"{summary.rows_in:,} in, {summary.rows_out:,} out"
    yield _losses(summary.losses)
    yield from _field_errors(summary.field_error)
    yield from _hash(summary.sha256)
    if summary.quality:
        yield from of_quality(summary.quality)
    yield from ending(summary)


def of_quality(quality: Comparison) -> Facts:
    yield "D1", f"{_psnr(quality.d1_psnr)} (peak {quality.peak:.10g})"
    if quality.d2_psnr is not None:
        yield "D2", _psnr(quality.d2_psnr) + (" (estimated normals)" if quality.normals_estimated else "")
    for label, psnr in (("Y", quality.y_psnr), ("Cb", quality.cb_psnr), ("Cr", quality.cr_psnr)):
        if psnr is not None:
            yield label, _psnr(psnr)
    yield "error", f"mean {quality.mean_error:.4g}, worst {quality.max_error:.4g}, in the file's units"


def of_stream(info: Info) -> Facts:
    rate = f", {8 * info.size / info.rows:.3f} bits per stored row" if info.rows else ""
    yield "size", f"{info.size:,} bytes{rate}"
    yield "version", str(info.version)
    yield "source", info.source_format or "memory"
    yield "rows", f"{info.rows:,}"
    yield "chunks", f"{info.chunks:,}" + (f", in {info.tiles:,} tiles" if info.tiles > 1 else "")
    yield "bounds", spell_bounds(info.bounds)
    if info.scaling:
        scale, offset = (",".join(f"{value:.12g}" for value in row) for row in vars(info.scaling).values())
    yield "scale", f"{scale}, offset {offset}" if info.scaling else "none"
    yield "CRS", info.crs or "none"
    yield "fields", ", ".join(f"{name} ({dtype})" for name, dtype in info.fields.items())
    yield "route", info.route
    yield "grid", "none" if info.grid is None else str(info.grid)
    yield "order", info.order
    yield "models", ", ".join(info.models) or "none"
    yield _losses(info.losses)
    yield from _hash(info.sha256)
    if info.max_error is not None:
        yield "max error", f"{info.max_error:.10g}"
    yield from _field_errors(info.field_error)


def _field_errors(bounds: dict[str, float]) -> Facts:
    """A line for each bound."""
    for bound in dict.fromkeys(bounds.values()):
        names = [name for name in bounds if bounds[name] == bound]
        listed = ", ".join(names) if len(names) <= 6 else f"{names[0]} and {len(names) - 1} more"
        yield "field error", f"{bound:.10g} in {listed}"


def ending(result: Result) -> Facts:
    yield "time", f"{result.seconds:.1f} s"
    yield from (("note", note) for note in result.notes)


def spell_bounds(bounds: Sequence[Sequence[float]] | None) -> str:
    return " to ".join(",".join(f"{value:.12g}" for value in corner) for corner in bounds or ()) or "none"


def _hash(sha256: str | None) -> Facts:
    if sha256:
        yield "file", f"byte for byte, SHA-256 {sha256}"


def _losses(losses: tuple[str, ...]) -> tuple[str, str]:
    return "losses", ", ".join(losses) or "none: bit for bit"


def _psnr(value: float) -> str:
    return f"{value:.2f} dB" if math.isfinite(value) else "no error"
