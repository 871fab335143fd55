"""What the base install lacks, and the one line that says how to add it."""

import os
from importlib.util import find_spec

from o3d_nir.errors import UsageError

_MODULES = {
    "torch": "torch",
    "cluster": "distributed",
    "detector": "transformers",
    "draco": "DracoPy",
    "priors": "skimage",
    "yolo": "cv2",
}

# GNU OpenMP reads this once, when torch loads. By default its threads spin for milliseconds after each
# operation, and on a busy machine they take the core from the thread that they wait for.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def is_installed(extra: str) -> bool:
    """Nothing is imported."""
    return find_spec(_MODULES[extra]) is not None


def require(extra: str, purpose: str) -> None:
    """Refuse `purpose` where the extra is absent."""
    if not is_installed(extra):
        raise UsageError(f"{purpose} needs the extra {extra}: {install_command(extra)}")


def install_command(extra: str) -> str:
    return f'pip install "o3d-nir[{extra}]"'
