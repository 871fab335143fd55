"""Finds the clouds whose rows other files follow, as Pointcept's color.npy follows its coord.npy.

Such a cloud must keep its rows and their order, whatever loss is asked for, and its companions stay exact.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from o3d_nir import formats
from o3d_nir.errors import InputError

_ATTRIBUTE = re.compile(
    r"(?<![a-z])(colou?r|rgba?|normal|segment|semantic|label|instance|strength|intensity|feat(ure)?|flow)s?(?![a-z])"
)


def find_companions(root: Path, files: Sequence[str], clouds: Collection[str]) -> tuple[set[str], set[str]]:
    """The clouds that have companions, and the companions that look like clouds themselves."""
    arrays, clouds = [name for name in files if name.lower().endswith(".npy")], set(clouds)
    attributes = {name for name in arrays if name not in clouds or _is_attribute(name)}
    near: dict[tuple[str, int], list[str]] = {}
    for name in attributes:
        with suppress(OSError, ValueError, IndexError, EOFError):
            rows = np.load(root / name, mmap_mode="r").shape[0]
            for place in _places(name):
                near.setdefault((place, rows), []).append(name)
    # nuScenes names a scan's labels by a token, so only their length ties them to it.
    lengths = {(root / name).stat().st_size for name in files if "lidarseg" in name.split("/")}
    places = {place for place, _ in near}
    followed, companions = set(), set()
    for name in clouds - attributes:
        if (lengths and name.endswith(".bin")) or places.intersection(_places(name)):
            with suppress(InputError):
                rows = formats.open_table(root / name, points_only=True, keeps_rest=True).rows
                found = {other for place in _places(name) for other in near.get((place, rows), ())}
                if found or rows in lengths:
                    followed.add(name)
                    companions |= found
    return followed, companions & clouds


def _is_attribute(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return bool(_ATTRIBUTE.search(path.stem) or _ATTRIBUTE.fullmatch(path.parent.name))


def _places(name: str) -> tuple[str, str]:
    """Companions lie in one folder, or under one name in folders side by side."""
    path = PurePosixPath(name)
    return f"{path.parent}/", f"{path.parent.parent}//{path.name.partition('.')[0]}"
