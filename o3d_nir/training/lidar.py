"""`python -m o3d_nir.training.lidar`."""

from o3d_nir import extras
from o3d_nir.cli import exit_status


def _run() -> None:
    extras.require("torch", "training priors")
    from o3d_nir.codecs.scan.pretraining.sweep_prior import main

    main()


if __name__ == "__main__":
    raise SystemExit(exit_status(_run))
