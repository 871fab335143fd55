"""Shows what a pipeline logs."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OURS_OR_HOSTS = ("o3d_nir", "open3d", "ml3d")


@contextmanager
def printing_logs() -> Iterator[None]:
    """Entered inside the bars' context, so that the lines appear above them."""
    root, handler = logging.getLogger(), logging.StreamHandler(sys.stdout)
    handler.addFilter(lambda record: record.levelno > logging.INFO or record.name.startswith(_OURS_OR_HOSTS))
    level = root.level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
