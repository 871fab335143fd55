"""The figures of docs/large.md. Each is taken from real commands, in processes of their own.

scale_benchmark.py huge CLOUD [--rows 5000000,50000000] [--suffix .ply] [ENCODE OPTIONS]
scale_benchmark.py tiling CLOUD [--rows N] [--tile-rows N] [--shuffle] [ENCODE OPTIONS]
scale_benchmark.py folder SCAN... [--files 200] [ENCODE OPTIONS]

`huge` and `folder` run at --effort fast. CLOUD is repeated with shifts until it has the rows asked for. The
word `knot` stands for a generated one. Linux and macOS only.
"""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import o3d_nir
from o3d_nir import formats
from o3d_nir.bench.process import Cost, run_command
from o3d_nir.cloud import Cloud, bits
from o3d_nir.demo import knot

_BOXES = 5


def nir(*arguments: object) -> Cost:
    return run_command([sys.executable, "-m", "o3d_nir", *arguments, "--force", "--json"], "o3d-nir")


def show(label: str, cost: Cost, rows: int) -> None:
    print(
        f"{label:<28} {cost.seconds:7.1f} s wall {cost.cpu_seconds:7.1f} s CPU "
        f"{1e6 * cost.cpu_seconds / rows:7.2f} us CPU a point {cost.peak_mb:6.0f} MB in the largest process",
        flush=True,
    )


def repeated(name: str, rows: int | None) -> Iterator[Cloud]:
    """Copies side by side on a square, a whole number of units apart."""
    cloud = knot(768) if name == "knot" else o3d_nir.read(name)
    rows = rows or len(cloud)
    side = math.ceil(math.sqrt(rows / len(cloud)))
    for i, start in enumerate(range(0, rows, len(cloud))):
        shifted = {
            axis: cloud[axis] + cloud[axis].dtype.type(step * math.ceil(np.ptp(cloud[axis]) + 1))
            for axis, step in zip("xy", divmod(i, side), strict=True)
        }
        yield cloud.with_fields(shifted).take(slice(rows - start))


def fingerprint(path: Path, ordered: bool) -> tuple[int, int]:
    """The rows, and the sum of a hash of each, which takes in its place if the order counts."""
    rows = total = 0
    for piece in formats.open_table(path).pieces():
        mixed = np.arange(rows, rows + len(piece), dtype=np.uint64) * np.uint64(ordered)
        for column in piece.fields.values():
            mixed = (mixed ^ bits(column)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> 29
        rows, total = rows + len(piece), total + int(mixed.sum())
    return rows, total % 2**64


def boxes(path: Path) -> Iterator[str]:
    """Squares around random points, each of which holds a hundredth of the rows."""
    rng = np.random.default_rng(0)
    sample = o3d_nir.preview(path, 500_000).positions[:, :2]
    for centre in rng.choice(sample, _BOXES):
        reach = np.quantile(np.abs(sample - centre).max(axis=1), 0.01)
        yield ",".join(map(str, (*(centre - reach), *(centre + reach))))


def huge(args: argparse.Namespace, options: list[str], folder: Path) -> None:
    source, back, stream = folder / f"in{args.suffix}", folder / f"back{args.suffix}", folder / "in.nir"
    for rows in (2000, *args.rows):  # the first compiles whatever is not cached
        formats.write_pieces(source, repeated(args.clouds[0], rows), rows, force=True)
        encoded = nir("encode", source, stream, "--effort", "fast", *options)
        info = o3d_nir.info(stream)
        print(f"{rows:,} rows in {info.tiles} tiles and {info.chunks} chunks: {8 * info.size / rows:.3f} bpp")
        show("encode", encoded, rows)
        decoded = nir("decode", stream, back)
        show("decode", decoded, rows)
        if set(info.losses) <= {"row order"}:
            if fingerprint(source, not info.losses) != fingerprint(back, not info.losses):
                sys.exit("The decoded file differs from the input.")
            print("The decoded file has the same rows" + ("." if info.losses else ", in order."))
    parts = [("--box", box) for box in boxes(source)]
    parts += [("--level", level) for level in (2, 4) if "geometry" in info.sections]
    for part in parts:
        cost = nir("decode", stream, back, *part)
        result = json.loads(cost.output)
        wall, cpu = cost.seconds / decoded.seconds, cost.cpu_seconds / decoded.cpu_seconds
        print(
            f"{part[0]} {part[1]}: {result['rows'] / info.rows:.2%} of the rows from {result['chunks_read']} "
            f"chunks, {wall:.1%} of the wall time, {cpu:.1%} of the CPU time",
            flush=True,
        )


def tiling(args: argparse.Namespace, options: list[str], folder: Path) -> None:
    source = folder / f"in{args.suffix}"
    rows = formats.write_pieces(source, repeated(args.clouds[0], args.rows and args.rows[0]))
    if args.shuffle:
        o3d_nir.write(
            source, o3d_nir.read(source).take(np.random.default_rng(0).permutation(rows)), force=True
        )
    sizes = []
    for tile_rows in (rows, args.tile_rows):
        summary = json.loads(
            nir("encode", source, folder / "a.nir", "--tile-rows", tile_rows, *options).output
        )
        sizes.append(summary["bytes"])
        psnrs = ""
        if summary["quality"]:
            quality = o3d_nir.compare(source, folder / "a.nir", d2=False)
            psnrs = f", D1 {quality.d1_psnr:.2f} dB, Y {quality.y_psnr or math.nan:.2f} dB"
        print(f"{rows:,} rows in {o3d_nir.info(folder / 'a.nir').tiles} tiles: {sizes[-1]:,} bytes{psnrs}")
    print(f"Tiling costs {sizes[1] / sizes[0] - 1:+.2%}.")


def whole_folder(args: argparse.Namespace, options: list[str], folder: Path) -> None:
    scans = folder / "scans"
    scans.mkdir()
    for i in range(args.files):
        shutil.copyfile(args.clouds[i % len(args.clouds)], scans / f"{i:06}.bin")
    rows, options = sum(path.stat().st_size for path in scans.iterdir()) // 16, ["--effort", "fast", *options]
    os.environ.update(dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    alone = [nir("encode", scans / "000000.bin", folder / "a.nir", *options) for _ in range(2)][-1]
    show("one scan, one command", alone, rows // args.files)
    costs = []
    for workers in args.workers:
        costs.append(nir("encode", scans, folder / f"archive{workers}", "--workers", workers, *options))
        show(f"{args.files} scans, --workers {workers}", costs[-1], rows)
    print(f"The last run was {costs[0].seconds / costs[-1].seconds:.2f} times as fast as the first.")


def numbers(text: str) -> list[int]:
    return [int(float(number)) for number in text.split(",")]


def main() -> None:
    jobs = {"huge": huge, "tiling": tiling, "folder": whole_folder}
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("clouds", nargs="+")
    parser.add_argument("--rows", type=numbers)
    parser.add_argument("--suffix", default=".ply")
    parser.add_argument("--tile-rows", type=int, default=1_000_000)
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--workers", type=numbers, default=[1, 2])
    parser.add_argument("--scratch", help="a folder with room for twice the cloud")
    args, options = parser.parse_known_args()
    if args.job == "huge":
        args.rows = args.rows or [5_000_000, 50_000_000]
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        jobs[args.job](args, options, Path(folder))


if __name__ == "__main__":
    main()
