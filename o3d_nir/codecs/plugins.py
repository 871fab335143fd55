"""Models from other packages. A stream or config gives a name; only an entry point says what to import."""

import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from o3d_nir.errors import NirError

GROUP = "o3d_nir.models"


def is_reserved(name: str) -> bool:
    """Whether the name is kept for the models of o3d-nir itself, today's and later ones."""
    return bool(re.fullmatch("[a-z]{0,4}", name))


def installed() -> list[str]:
    """The models' names. Nothing is imported."""
    return sorted(_entry_points().names)


def load(name: str) -> Any:
    """The class of an installed model."""
    point, *rivals = _entry_points().select(name=name)
    if rivals:
        raise NirError(f"both {point.dist.name} and {rivals[0].dist.name} have a model {name}; uninstall one")
    origin = f"the model {name} of the package {point.dist.name}"
    if is_reserved(name):
        raise NirError(f"{origin} needs another name: up to four lower-case letters are kept for o3d-nir")
    try:
        model = point.load()
    except Exception as error:  # another package's import may raise anything
        raise NirError(f"{origin} cannot be loaded ({type(error).__name__}: {error})") from error
    decoders = getattr(model, "decoders", None)
    if not (is_dataclass(model) and hasattr(model, "encode") and isinstance(decoders, Mapping)):
        raise NirError(f"{origin} must be a dataclass with a method `encode` and a dict `decoders`")
    return model


def codes_geometry(model: Any) -> bool:
    """Any other model codes colour."""
    return hasattr(model, "pitch")


def _entry_points() -> Any:
    from importlib.metadata import entry_points  # 20 ms, which a built-in model's stream need not pay

    return entry_points(group=GROUP)
