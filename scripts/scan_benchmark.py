"""Prints each file's size and times under the given options, beside xz -9. Times are of a warm process.

python scripts/scan_benchmark.py scan.bin survey.laz --effort fast --repeats 9

With --peers it also codes the positions on a grid of 1 mm with Draco, and with G-PCC if --tmc3 names it.
"""

import argparse
import lzma
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import o3d_nir
from o3d_nir.cloud import AXES


def timed[T](work: Callable[[], T], repeats: int) -> tuple[T, float]:
    """The result, and the median of the seconds that it took."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def measure(path: Path, repeats: int, options: dict[str, object]) -> str:
    cloud = o3d_nir.read(path)
    o3d_nir.encode(cloud, **options | {"effort": "fast"})
    data, encoding = timed(lambda: o3d_nir.encode(cloud, **options), repeats)
    _, decoding = timed(lambda: o3d_nir.decode(data), repeats)
    xz = len(lzma.compress(path.read_bytes(), preset=9))
    return (
        f"{path.name}: {len(data):,} bytes, {8 * len(data) / len(cloud):.2f} bits a point, "
        f"{len(data) / path.stat().st_size:.3f} of the file, {len(data) / xz:.3f} of xz; "
        f"{encoding:.3f} s to encode, {decoding:.3f} s to decode"
    )


def peers(path: Path, tmc3: str | None) -> str:
    """Bits a point for the positions alone. xz is exact and in order; the others are neither."""
    from o3d_nir.bench import tasks
    from o3d_nir.bench.codec import Subject
    from o3d_nir.bench.draco import Draco
    from o3d_nir.bench.gpcc import Gpcc

    positions = o3d_nir.read(path).stack(AXES)
    sizes = {"xz": len(lzma.compress(positions.tobytes(), preset=9))}
    voxels = np.rint(positions[np.isfinite(positions).all(axis=1)].astype(np.float64) * 1000)
    cloud = o3d_nir.Cloud(dict(zip(AXES, (voxels - voxels.min(axis=0)).T.astype(np.float32), strict=True)))
    with TemporaryDirectory() as scratch:
        subject = Subject(path, cloud, Path(scratch))
        for codec in (Draco(warm=False), *([Gpcc(tmc3)] if tmc3 else [])):
            for trial in codec.trials(subject, tasks.EXACT_GEOMETRY):
                sizes[trial.codec] = trial.run().size
    return ", ".join(f"{name} {8 * size / len(positions):.2f}" for name, size in sizes.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--effort", default="default")
    parser.add_argument("--geometry-only", action="store_true")
    parser.add_argument("--max-error", type=float)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--tmc3")
    options = vars(parser.parse_args())
    files, repeats, with_peers, tmc3 = map(options.pop, ("files", "repeats", "peers", "tmc3"))
    for path in files:
        print(measure(path, repeats, options), flush=True)
        if with_peers:
            print(f"  positions in bits a point: {peers(path, tmc3)}", flush=True)


if __name__ == "__main__":
    main()
