"""The checks that Open3D-ML's own classes leave out: they accept any key, and any dataset_path."""

import inspect
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from open3d import _ml3d

from o3d_nir.config import SECTIONS, Keys, check_keys, typed
from o3d_nir.host.registry import registered

_FROM_THE_SCRIPT = ("seed", "device", "device_ids", "split", "mode", "ckpt_path", "batch_size", "force")
_IN_NO_CONFIG = (
    *("is_resume", "num_workers", "pin_memory", "rank", "validation_freq", "scale_anisotropic"),
    *("train_dir", "val_dir", "test_dir", "shuffle"),
)
"""Keys that Open3D-ML 0.20.0 reads, though none of its constructors or configs names them."""


def is_stock(cls: type) -> bool:
    return cls.__module__.startswith(("open3d.", "ml3d."))


def checked_keys(cls: type, keys: Keys, where: str) -> dict[str, Any]:
    """A stock class's keys, with a number wherever its default is one. The host would fail later on text.

    Refuses a key that the class does not declare, and that none of the host's classes or configs has.
    """
    defaults = {name: item.default for name, item in inspect.signature(cls).parameters.items()}
    declared = {*defaults, *_FROM_THE_SCRIPT}
    if undeclared := [key for key in keys if key not in declared]:
        check_keys(undeclared, declared | _mentioned(), f"key {where}.")
    texts = (key for key in keys if isinstance(keys[key], str) and type(defaults.get(key)) in (int, float))
    return {**keys, **{key: typed(keys[key], int | float, None, f"{where}.{key}") for key in texts}}


@cache
def _mentioned() -> frozenset[str]:
    classes = (cls for kind in SECTIONS for cls in registered(kind).values() if is_stock(cls))
    configs = (yaml.safe_load(path.read_bytes()) or {} for path in Path(_ml3d.__file__).parent.rglob("*.yml"))
    sections = (config.get(name, config) or {} for config in configs for name in SECTIONS)
    return frozenset(chain(_IN_NO_CONFIG, *sections, *(inspect.signature(cls).parameters for cls in classes)))
