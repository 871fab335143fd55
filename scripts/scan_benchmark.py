"""Prints each file's size and times under the given options, beside xz -9. Times are of a warm process.

python scripts/scan_benchmark.py scan.bin survey.laz --effort fast --repeats 9
"""

import argparse
import lzma
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import o3d_nir

T = TypeVar("T")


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--effort", default="default")
    parser.add_argument("--geometry-only", action="store_true")
    parser.add_argument("--max-error", type=float)
    options = vars(parser.parse_args())
    files, repeats = options.pop("files"), options.pop("repeats")
    for path in files:
        print(measure(path, repeats, options), flush=True)


if __name__ == "__main__":
    main()
