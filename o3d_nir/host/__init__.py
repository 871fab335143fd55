"""Every import of Open3D-ML, and the mending of its faults in this process."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from o3d_nir import extras
from o3d_nir.errors import NirError

Method = Callable[..., Any]


@contextmanager
def importing() -> Iterator[None]:
    """Around imports of Open3D-ML: says what to install if they fail."""
    try:
        yield
    except Exception as error:  # Open3D raises a bare Exception beside another release of torch
        remedy = (
            f"{extras.install_command('open3d')} on Linux or Windows for x86-64, and on Debian also "
            "apt install libusb-1.0-0 libegl1 libgl1 libx11-6 libudev1 libidn2-0"
        )
        python = "" if sys.version_info < (3, 15) else "it has no build for this Python, so use 3.14 and "
        raise NirError(
            f"Open3D-ML cannot be loaded ({' '.join(str(error).split())}); {python}run {remedy}"
        ) from error


def mends(owner: object, name: str) -> Callable[[Method], None]:
    """A decorator that puts a function in the place of `owner.name`. Its first argument is the stock one."""

    def install(mended: Method) -> None:
        stock = getattr(owner, name)
        setattr(owner, name, wraps(stock)(lambda *arguments, **keys: mended(stock, *arguments, **keys)))

    return install
