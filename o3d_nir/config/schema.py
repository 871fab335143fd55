"""Checks a section's keys against the fields of a dataclass, by name and by type."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from o3d_nir.config.reading import Keys, Section, check_keys, mapping, parse_yaml
from o3d_nir.errors import UsageError


def build[T](kind: type[T], keys: Keys, where: str) -> T:
    """A dataclass from a section's keys, with their names and types checked."""
    return kind(**convert(kind, keys, where))


def convert(kind: Any, keys: Keys, where: str) -> Section:
    check_keys(keys, [field.name for field in fields(kind)], f"key {where}.")
    hints, defaults = get_type_hints(kind, include_extras=True), {f.name: f.default for f in fields(kind)}
    return {key: typed(value, hints[key], defaults[key], f"{where}.{key}") for key, value in keys.items()}


def typed(value: Any, hint: Any, default: Any, where: str) -> Any:
    if is_dataclass(default) and not isinstance(default, type):  # a group, of which a few keys may be given
        return replace(default, **convert(type(default), mapping(value, where), where))
    if isinstance(value, str) and value.startswith("["):  # run_pipeline.py leaves a list as text
        value = parse_yaml(value, f"the value of {where}")
    try:
        return msgspec.convert(value, hint, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error)
        if get_origin(hint) is Literal:
            cause = f"choose from {', '.join(map(str, get_args(hint)))}"
        elif cause.startswith("Expected `array"):
            cause = f"write a list, as in [{value}]"
        raise UsageError(f"{where} cannot be {value!r}: {cause}") from None
