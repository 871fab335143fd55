"""`o3d-nir demo`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from o3d_nir.api import decode, read, write
from o3d_nir.cli import arguments
from o3d_nir.cli.output import show_table
from o3d_nir.files import atomic_output, check_output

_QUALITIES = {"exact": None, "quality-7": 7, "quality-4": 4}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path("demo"), help="where to write (default: demo)"
    )
    parser.add_argument(
        "--side",
        type=int,
        choices=(48, 384, 768),
        default=384,
        help="voxels across the sample (default: 384)",
    )
    arguments.add_force(parser)


def run(args: Namespace) -> None:
    from o3d_nir.cli.waiting import progress_bars
    from o3d_nir.demo import knot
    from o3d_nir.encoder.encode import encode_cloud
    from o3d_nir.encoder.options import Options
    from o3d_nir.metrics import compare
    from o3d_nir.viewer.picture import Panel, Renderer, save, sheet
    from o3d_nir.viewer.scene import COLORS, compose

    source, picture = args.folder / "knot.ply", args.folder / "knot.png"
    files = {name: (args.folder / f"{name}.nir", args.folder / f"{name}.ply") for name in _QUALITIES}
    args.folder.mkdir(parents=True, exist_ok=True)
    for path in (source, picture, *(path for pair in files.values() for path in pair)):
        check_output(path, args.force)
    write(source, knot(args.side), force=args.force)
    cloud, source_bytes = read(source), source.stat().st_size
    print(f"{source}: {len(cloud):,} coloured points, {source_bytes:,} bytes\n", flush=True)

    rows = [("file", "bytes", "ratio", "bits per point", "D1 dB", "Y dB", "encode s", "decode s")]
    clouds, captions = [], []
    with progress_bars() as progress:
        for name, (stream, restored) in files.items():
            start = time.perf_counter()
            data = encode_cloud(cloud, Options(quality=_QUALITIES[name]), progress).data
            with atomic_output(stream, args.force) as file:
                file.write(data)
            middle = time.perf_counter()
            write(restored, decode(stream), force=args.force)
            seconds = (f"{middle - start:.1f}", f"{time.perf_counter() - middle:.1f}")
            back = read(restored)
            quality = compare(cloud, back, d2=False)
            psnrs = ("exact",) * 2 if back == cloud else (f"{quality.d1_psnr:.1f}", f"{quality.y_psnr:.1f}")
            size, ratio, rate = len(data), source_bytes / len(data), 8 * len(data) / len(cloud)
            rows.append((str(stream), f"{size:,}", f"{ratio:,.0f}", f"{rate:.3f}", *psnrs, *seconds))
            clouds.append((name.replace("-", " ").capitalize(), back))
            captions.append(f"{size:,} bytes, {ratio:,.0f} times smaller than the PLY")
    show_table(rows, left=1)
    scene = compose(clouds, "y", errors=False)
    painter = Renderer(scene, 560)
    panels = [
        Panel(painter.paint(layer, COLORS), layer.name, caption)
        for layer, caption in zip(scene.layers, captions, strict=True)
    ]
    save(sheet([panels]), picture, args.force)
    print(f"\nThe restored clouds are drawn in {picture}")
