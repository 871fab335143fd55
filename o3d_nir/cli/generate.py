"""`o3d-nir generate`."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from o3d_nir.cli import arguments
from o3d_nir.cli.output import say, show_facts
from o3d_nir.errors import UsageError
from o3d_nir.files import check_output

if TYPE_CHECKING:
    from o3d_nir.points2pix.checkpoints import Header
    from o3d_nir.points2pix.staging import Viewpoint
    from o3d_nir.points2pix.subjects import Subject

_SHEET = 10


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT", help="a checkpoint, or a log folder for its latest")
    add("input", type=Path, metavar="IN", help="one object's cloud, or a KITTI or SUN RGB-D folder")
    add("output", type=Path, metavar="OUT", help="a .png file, or a folder for one picture an object")
    add("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")
    arguments.add_points_only(parser)
    arguments.add_force(parser)

    add = parser.add_argument_group("when IN is a data set's folder").add_argument
    add("--frame", type=_natural, metavar="N", help="the frame whose objects to paint")
    add("--object", type=_natural, metavar="N", help="only its label N, from 0, whatever the filters")

    add = parser.add_argument_group("the picture").add_argument
    add(
        "--background",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a picture or a folder of them, whose border sets the scene; may be repeated for --sheet",
    )
    add("--sheet", action="store_true", help="paint the object over ten backgrounds")
    add("--rotate", type=_triple, metavar="X,Y,Z", help="turn the object, in degrees: 0,20,0 is a turntable")
    add("--seed", type=_natural, default=0, metavar="N", help="another number paints another picture")

    add = parser.add_argument_group("the camera, which looks at the object").add_argument
    add("--eye", type=_triple, metavar="X,Y,Z", help="its place in the cloud's frame (default: the origin)")
    add("--up", type=_triple, metavar="X,Y,Z", help="the cloud's up direction (default: 0,0,1)")
    add("--fov", type=_positive, metavar="DEGREES", help="its field of view (default: crop as in training)")
    add("--calib", type=Path, metavar="FILE", help="a KITTI calibration, in place of the three above")
    add("--scale", type=_positive, metavar="METRES", help="the length of the cloud's unit (default: 1)")


def run(args: Namespace) -> None:
    if args.calib and (args.eye or args.up or args.fov):
        raise UsageError("--calib cannot be combined with --eye, --up or --fov")
    frame = _frame(args)

    from o3d_nir.points2pix.painter import Painter
    from o3d_nir.points2pix.pictures import picture_files, write_png
    from o3d_nir.points2pix.staging import backgrounds

    painter, chosen = Painter(args.checkpoint, args.device), picture_files(args.background)
    views, own = _frame_views(args, painter.header, *frame) if frame else ([_view(args, painter.header)], [])
    scenes = backgrounds(chosen or own, _SHEET if args.sheet else 1, painter.header.model.size, args.seed)
    for view, target in zip(views, _targets(args, [view.name for view in views]), strict=True):
        if args.sheet:
            picture = painter.sheet(view, scenes, args.rotate, args.seed)
        else:
            picture = painter.picture(
                replace(view, picture=scenes[0]) if chosen else view, args.rotate, args.seed
            )
        write_png(target, picture, args.force)
        show_facts([("wrote", str(target))])


def _view(args: Namespace, header: Header) -> Subject:
    from o3d_nir import api
    from o3d_nir.points2pix.staging import backgrounds, stage

    cloud = api.read(args.input, points_only=args.points_only)
    (street,) = backgrounds([], 1, header.model.size, args.seed)
    return replace(stage(cloud, header, _viewpoint(args), street, say), name=args.input.stem)


def _frame_views(
    args: Namespace, header: Header, folder: Path, number: int
) -> tuple[list[Subject], list[Path]]:
    """A frame's objects, and the data set's photographs, from which a sheet takes its backgrounds."""
    from o3d_nir.points2pix.experiment import open_folder
    from o3d_nir.points2pix.pictures import picture_files
    from o3d_nir.points2pix.staging import stage_frame

    source, name = open_folder(folder, header.dataset), f"{number:06}"
    views = stage_frame(source.read(name), header, _viewpoint(args), args.object, say)
    return views, picture_files([source.files(name)[1].parent]) if args.sheet else []


def _frame(args: Namespace) -> tuple[Path, int] | None:
    """The data set's folder and the frame's number. A scan in KITTI's layout stands for its frame."""
    path = args.input
    if path.is_dir():
        if args.frame is None:
            raise UsageError(f"{path} is a folder; choose a frame of it with --frame")
        return path, args.frame
    if args.frame is not None:
        raise UsageError(f"--frame needs a data set's folder, and {path} is none")
    scans = path.absolute().parent
    if scans.name == "velodyne" and path.stem.isdecimal() and scans.with_name("label_2").is_dir():
        return scans.parent, int(path.stem)
    if args.object is not None:
        raise UsageError("--object needs a data set's folder and --frame")
    return None


def _viewpoint(args: Namespace) -> Viewpoint:
    from o3d_nir.points2pix.kitti import read_calibration
    from o3d_nir.points2pix.staging import Viewpoint

    given = {key: value for key in ("eye", "up", "fov", "scale") if (value := getattr(args, key))}
    return Viewpoint(**given, camera=read_calibration(args.calib)[0] if args.calib else None)


def _targets(args: Namespace, names: list[str]) -> list[Path]:
    targets = [args.output]
    if args.output.suffix.lower() != ".png":
        if args.output.suffix[1:].isalpha() and not args.output.is_dir():
            raise UsageError(f"pictures are PNG files; name a .png file or a folder, not {args.output}")
        args.output.mkdir(parents=True, exist_ok=True)
        targets = [args.output / f"{name}{'-sheet' * args.sheet}.png" for name in names]
    elif len(names) > 1:
        raise UsageError(
            f"the frame has the objects {', '.join(names)}; name a folder, or pick one with --object"
        )
    for target in targets:
        check_output(target, args.force, args.input)
    return targets


def _triple(text: str) -> tuple[float, ...]:
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        values = ()
    if len(values) != 3 or not all(map(math.isfinite, values)):
        raise ArgumentTypeError(f"give three numbers, such as 0,20,0, not {text!r}")
    return values


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"give a number above 0, not {text!r}")


def _natural(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise ArgumentTypeError(f"give a whole number from 0, not {text!r}")
    return int(text)
