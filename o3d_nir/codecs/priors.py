"""The shipped priors' files. A stream names one by the start of its SHA-256, so none may change or go."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from o3d_nir import wire
from o3d_nir.errors import StreamError

FOLDER = Path(__file__).parents[1] / "priors"

CURRENT = {
    "occupancy": "0f9031",
    "upsampling": "ce2d1a",
    "color": "a6b5bf",
    "exact_color": "fb3b14",
    "color_filter": "acc1b1",
    "sweep": "82b987",
}
"""The prior that encoders use for each role. The folder also keeps every earlier one, for decoders."""

_NAME_BYTES = 3
_MOST_NAMES = 2


def save(folder: Path, role: str, data: bytes) -> Path:
    path = folder / f"{role}-{_name_of(data)}.prior"
    path.write_bytes(data)
    return path


def load(role: str, name: str) -> bytes:
    path = FOLDER / f"{role}-{name}.prior"
    wire.require(path.exists(), "it names a prior of another role")
    if _name_of(data := path.read_bytes()) != name:
        raise StreamError(f"the installed prior {path.stem} is damaged; reinstall o3d-nir")
    return data


def names_bytes(names: Iterable[str]) -> bytes:
    """How a model's shared bytes start, so that its needs are known without loading it."""
    listed = list(map(bytes.fromhex, names))
    return wire.uint(len(listed)) + b"".join(listed)


def read_names(reader: wire.Reader) -> list[str]:
    """Refuses a prior that is not installed."""
    names = [reader.take(_NAME_BYTES).hex() for _ in range(reader.uint(_MOST_NAMES, least=1))]
    for name in names:
        wire.require_known(_is_installed(FOLDER, name), f"the prior {name}")
    return names


@cache
def _is_installed(folder: Path, name: str) -> bool:
    return any(folder.glob(f"*-{name}.prior"))


def _name_of(data: bytes) -> str:
    return hashlib.sha256(data).digest()[:_NAME_BYTES].hex()
