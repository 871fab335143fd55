"""`python -m o3d_nir.training`."""

from o3d_nir import extras
from o3d_nir.cli import exit_status


def _run() -> None:
    for extra in ("priors", "torch"):
        extras.require(extra, "training priors")
    from o3d_nir.codecs.multiscale.pretraining.command import main

    main()


if __name__ == "__main__":
    raise SystemExit(exit_status(_run))
