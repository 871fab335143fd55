"""The `o3d-nir` command.

Each command is a module of this package with `add_arguments(parser)` and `run(args)`. Only the chosen one is
imported, and it imports the library inside `run`, so that `--help` answers at once. A command that sets the
default `unknown` is handed the arguments that it did not declare.
"""

import argparse
import atexit
import gc
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from o3d_nir.cli.output import say
from o3d_nir.errors import NirError, UsageError

COMMANDS = {
    "encode": "compress a cloud into a .nir file, or a folder of clouds",
    "decode": "restore a cloud from a .nir file, or a folder of them",
    "verify": "prove that a .nir file or an archive is whole, and equal to its original",
    "train": "train the networks on your own clouds, for encode --model",
    "info": "show what .nir files hold",
    "compare": "measure how far one cloud is from another",
    "view": "look at a cloud, or at two with their differences",
    "bench": "measure rate, distortion, time and memory beside other codecs",
    "ablate": "repeat the three ablations of the paper's coordinate networks",
    "run": "run an Open3D-ML pipeline",
    "generate": "make pictures from an object's points with Points2Pix",
    "points2pix": "train or score Points2Pix without Open3D-ML",
    "demo": "compress and restore a generated object, and draw the result",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def main(argv: Sequence[str] | None = None) -> int:
    # Unwinding, as on Ctrl-C, removes half-written files; the default action would leave them.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    atexit.register(gc.freeze)  # a last search of numba's and torch's objects for cycles takes up to 0.5 s
    return exit_status(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def exit_status(job: Callable[[], object]) -> int:
    """Run `job`, and turn a failure that is not a bug into one line on stderr and a status."""
    try:
        job()
    except NirError as error:
        say(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except MemoryError:
        say("out of memory")
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    return 0


def _dispatch(argv: list[str]) -> None:
    parser = Parser(
        prog="o3d-nir",
        description="Compress point clouds with small overfitted networks.",
        epilog="Start with `o3d-nir demo`, or `o3d-nir encode scan.ply scan.nir`. Each command has a --help.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
    if argv and argv[0] in COMMANDS:
        command, module = commands.choices[argv[0]], import_module(f"{__name__}.{argv[0]}")
        command.allow_abbrev = False
        module.add_arguments(command)
        args, unknown = command.parse_known_args(argv[1:])
        if unknown and "unknown" not in args:
            command.error(f"unknown arguments: {' '.join(unknown)}")
        args.unknown = unknown
        module.run(args)
    elif parser.parse_args(argv).version:
        from importlib.metadata import version

        print(parser.prog, version("o3d-nir"))
    else:
        parser.error(f"choose a command from {', '.join(COMMANDS)}")
