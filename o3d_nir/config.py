"""Turns an Open3D-ML config and its overrides into the encoder's options, without loading Open3D.

`model` names a geometry model and holds its keys, with the colour model under `attribute`. `pipeline`
holds the options of `o3d-nir encode`. `dataset` matters only to `o3d-nir run`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
import yaml

from o3d_nir.bitstream import plugins
from o3d_nir.encoder.interface import ENCODERS
from o3d_nir.encoder.options import Options
from o3d_nir.errors import UsageError

T = TypeVar("T")
Keys = Mapping[str, Any]
Section = dict[str, Any]

SECTIONS = ("dataset", "model", "pipeline")
DEFAULT_GEOMETRY, DEFAULT_ATTRIBUTE = "MultiscaleGeometry", "MultiscaleAttribute"
OPTION_KEYS = tuple(field.name for field in fields(Options) if field.name not in ("geometry", "attribute"))

# A wheel carries the configs inside the package; a checkout has them beside it, as Open3D-ML does.
_PACKAGE = Path(__file__).parent
CONFIGS = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"


@dataclass(frozen=True)
class PipelineSettings:
    """The keys of the `pipeline` section that are not options of the encoder."""

    name: str = "PointCloudCompression"
    main_log_dir: str = "./logs"
    train_sum_dir: str = "./train_log"
    qualities: tuple[float, ...] = ()
    max_errors: tuple[float, ...] = ()
    test_on: Literal["test", "validation", "training", "all"] = "test"
    workers: int | None = None
    scheduler: str | None = None
    pictures: Annotated[int, msgspec.Meta(ge=0)] = 0
    backend: Literal["torch", "pytorch3d"] = "torch"
    force: bool = False


PIPELINE_KEYS = (*OPTION_KEYS, *(field.name for field in fields(PipelineSettings)))


class _Loader(yaml.SafeLoader):
    """YAML 1.1, which PyYAML follows, reads 1e-4 and 1.2e6 as text. PyYAML also lets a key be repeated."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: dict[str, Any] = {}
        for key, value in node.value:
            first = seen.setdefault(str(key.value), value)
            if first is not value and repr(first) != repr(value):  # the host's configs repeat some alike
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def load_options(config: str | Path | None = None, overrides: Keys | None = None, **given: Any) -> Options:
    """The options that a config asks for. `overrides` beat the config, and the `given` options beat both.

    An override's key is dotted (`model.attribute.name`), or bare where only one section has it.
    """
    sections = read_config(config)
    overrides = overrides or {}
    # Dotted keys go first, because they may name the model that a bare key belongs to.
    for key in sorted(overrides, key=lambda key: "." not in key):
        set_key(sections, key if "." in key else _place(key, sections["model"]), overrides[key])
    check_keys(given, [field.name for field in fields(Options)], "option ")
    if (name := sections["pipeline"].get("name", PipelineSettings.name)) != PipelineSettings.name:
        raise UsageError(f"this config is for the pipeline {name}, not for compression; use o3d-nir run")
    build_settings(sections["pipeline"])
    configured = {**build_models(sections["model"]), **encode_options(sections["pipeline"])}
    return overrule(configured, given)


def config_names() -> list[str]:
    """The configs that come with the package."""
    return sorted(path.stem for path in CONFIGS.glob("*.yml"))


def read_config(source: str | Path | None) -> dict[str, Section]:
    """The three sections of a config, given by its path or by the name of one that comes with the package."""
    if source is None:
        return sections_of({})
    path = Path(source)
    if not path.is_file():
        if str(source) not in config_names():
            raise UsageError(f"no config {source}; give a YAML file or one of {', '.join(config_names())}")
        path = CONFIGS / f"{source}.yml"
    document = read_section(path)
    check_keys(document, SECTIONS, "section ")
    return sections_of(document)


def sections_of(document: Keys) -> dict[str, Section]:
    return {name: _mapping(document.get(name), name) for name in SECTIONS}


def read_section(path: Path) -> Section:
    """The keys at the top of a YAML file."""
    return _mapping(parse_yaml(path.read_bytes(), str(path)), str(path))


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # ValueError: a date such as 2024-13-01
        raise UsageError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def parse_overrides(assignments: Iterable[str]) -> Section:
    """Each KEY=VALUE of the command line, with its value read as YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not key or not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
        overrides[key.strip()] = parse_yaml(value, f"the value of {key}")
    return overrides


def set_key(sections: dict[str, Section], dotted: str, value: Any) -> None:
    *parents, key = dotted.split(".")
    check_keys(dotted.split(".")[:1], SECTIONS, "section ")
    section: Section = sections
    for depth, parent in enumerate(parents, 1):
        section[parent] = _mapping(section.get(parent), ".".join(parents[:depth]))
        section = section[parent]
    section[key] = value


def build_models(model: Keys) -> Section:
    """The `geometry` and `attribute` options that a `model` section asks for."""
    keys = dict(model)
    attribute = _mapping(keys.pop("attribute", None), "model.attribute")
    if keys.pop("ckpt_path", None):
        raise UsageError("only a pipeline reads model.ckpt_path; clear it, or use o3d-nir run")
    models = {}
    if keys:
        encoder = _build_encoder(keys, DEFAULT_GEOMETRY, "model")
        models["geometry" if plugins.codes_geometry(encoder) else "attribute"] = encoder
    if attribute:
        encoder = _build_encoder(attribute, DEFAULT_ATTRIBUTE, "model.attribute")
        if plugins.codes_geometry(encoder) or "attribute" in models:
            raise UsageError("model.name must be a geometry model, and model.attribute.name a colour model")
        models["attribute"] = encoder
    return models


def build_settings(pipeline: Keys) -> PipelineSettings:
    check_keys(pipeline, PIPELINE_KEYS, "key pipeline.")
    own = {key: value for key, value in pipeline.items() if key not in OPTION_KEYS}
    return build(PipelineSettings, own, "pipeline")


def encode_options(pipeline: Keys) -> Section:
    """The encoder's options among the keys of a `pipeline` section."""
    return _convert(Options, {key: pipeline[key] for key in OPTION_KEYS if key in pipeline}, "pipeline")


def overrule(configured: Keys, given: Keys) -> Options:
    """The `given` options, with each configured one that does not contradict them."""
    Options(**configured)
    replaced = {*given, "geometry_quality", "color_quality"} if "quality" in given else given
    kept = {
        key: value
        for key, value in configured.items()
        if key not in replaced and _agree({key: value, **given})
    }
    return Options(**kept, **given)


def build(kind: type[T], keys: Keys, where: str) -> T:
    """A dataclass from a section's keys, with their names and types checked."""
    return kind(**_convert(kind, keys, where))


def check_keys(keys: Iterable[Any], known: Collection[str], label: str) -> None:
    """Refuse the first of `keys` that is not known, and name the nearest one that is."""
    for key in keys:
        if key not in known:
            nearest = get_close_matches(str(key), known, n=1)
            choices = f"choose from {', '.join(known) or 'none'}" if len(known) <= 40 else "remove it"
            raise UsageError(f"unknown {label}{key}; {f'did you mean {nearest[0]}?' if nearest else choices}")


def _convert(kind: Any, keys: Keys, where: str) -> Section:
    check_keys(keys, [field.name for field in fields(kind)], f"key {where}.")
    hints, defaults = get_type_hints(kind, include_extras=True), {f.name: f.default for f in fields(kind)}
    return {key: typed(value, hints[key], defaults[key], f"{where}.{key}") for key, value in keys.items()}


def typed(value: Any, hint: Any, default: Any, where: str) -> Any:
    if is_dataclass(default) and not isinstance(default, type):  # a group, of which a few keys may be given
        return replace(default, **_convert(type(default), _mapping(value, where), where))
    if isinstance(value, str) and value.startswith("["):  # run_pipeline.py leaves a list as text
        value = parse_yaml(value, f"the value of {where}")
    try:
        return msgspec.convert(value, hint, strict=False)
    except msgspec.ValidationError as error:
        cause = f"choose from {', '.join(map(str, get_args(hint)))}" if get_origin(hint) is Literal else error
        raise UsageError(f"{where} cannot be {value!r}: {cause}") from None


def _mapping(value: Any, where: str) -> Section:
    if value is not None and not isinstance(value, Mapping):
        raise UsageError(f"{where} must hold keys and their values, not {value!r:.60}")
    return dict(value or {})


def _encoder_class(section: Keys, default: str) -> Any:
    name = str(section.get("name", default))
    if name in ENCODERS:
        return resolve_name(ENCODERS[name])
    check_keys([name], [*ENCODERS, *plugins.installed()], "model ")
    return plugins.load(name)


def _build_encoder(section: Keys, default: str, where: str) -> Any:
    keys = {key: value for key, value in section.items() if key != "name"}
    return build(_encoder_class(section, default), keys, where)


def _place(key: str, model: Keys) -> str:
    """The dotted key that a bare one stands for."""
    attribute = _mapping(model.get("attribute"), "model.attribute")
    owners = {
        "model": [field.name for field in fields(_encoder_class(model, DEFAULT_GEOMETRY))],
        "model.attribute": [field.name for field in fields(_encoder_class(attribute, DEFAULT_ATTRIBUTE))],
        "pipeline": list(OPTION_KEYS),
    }
    check_keys([key], sorted({name for names in owners.values() for name in names}), "key ")
    places = [f"{owner}.{key}" for owner, names in owners.items() if key in names]
    if len(places) > 1:
        raise UsageError(f"the key {key} is ambiguous; write {' or '.join(places)}")
    return places[0]


def _agree(options: Keys) -> bool:
    try:
        Options(**options)
    except UsageError:
        return False
    return True
