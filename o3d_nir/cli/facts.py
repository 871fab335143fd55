"""Results as labelled lines for a person to read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from o3d_nir.bitstream.info import Info
    from o3d_nir.metrics import Comparison
    from o3d_nir.summary import Summary

Facts = Iterator[tuple[str, str]]


def of_summary(summary: Summary) -> Facts:
    yield "size", f"{summary.bytes:,} bytes"
    if summary.ratio is not None:
        yield "ratio", f"{summary.ratio:,.1f} to 1"
    if summary.bits_per_point is not None:
        yield "rate", f"{summary.bits_per_point:.3f} bits per point"
    yield "rows", f"{summary.rows_in:,} in, {summary.rows_out:,} out"
    yield _losses(summary.losses)
    if summary.quality:
        yield from of_quality(summary.quality)
    yield "time", f"{summary.seconds:.1f} s"
    yield from (("note", note) for note in summary.notes)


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
    yield "chunks", f"{info.chunks:,}"
    yield "fields", ", ".join(f"{name} ({dtype})" for name, dtype in info.fields.items())
    yield "grid", "none" if info.grid is None else str(info.grid)
    yield "order", info.order
    yield _losses(info.losses)
    if info.max_error is not None:
        yield "max error", f"{info.max_error:.10g}"


def _losses(losses: tuple[str, ...]) -> tuple[str, str]:
    return "losses", ", ".join(losses) or "none: bit for bit"


def _psnr(value: float) -> str:
    return f"{value:.2f} dB" if math.isfinite(value) else "exact"
