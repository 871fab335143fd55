"""Turns a config and its overrides into the encoder's options.

`model` names a geometry model and holds its keys, with the colour model under `attribute`. `pipeline`
holds the options of `o3d-nir encode`. `dataset` matters only to `o3d-nir run`.
"""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

import msgspec

from o3d_nir import extras
from o3d_nir.codecs import plugins
from o3d_nir.codecs.registry import ENCODERS
from o3d_nir.codecs.trained import Trained
from o3d_nir.config.reading import Keys, Section, check_keys, mapping, read_config, set_key
from o3d_nir.config.schema import build, convert
from o3d_nir.encoder.options import Options
from o3d_nir.errors import UsageError

DEFAULT_GEOMETRY, DEFAULT_ATTRIBUTE = "MultiscaleGeometry", "MultiscaleAttribute"
_MODEL_KEYS = ("geometry", "attribute", "model")
OPTION_KEYS = tuple(f.name for f in fields(Options) if f.name not in (*_MODEL_KEYS, "normal_reach"))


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
    max_epochs: Annotated[int, msgspec.Meta(ge=1)] = 1


PIPELINE_KEYS = (*OPTION_KEYS, *(field.name for field in fields(PipelineSettings)))


def load_options(config: str | Path | None = None, overrides: Keys | None = None, **given: Any) -> Options:
    """The options that a config asks for. `overrides` beat the config, and the `given` options beat both.

    An override's key is dotted (`model.attribute.name`), or bare where only one section has it.
    """
    if isinstance(given.get("model"), str | os.PathLike):
        given["model"] = Trained.load(given["model"])
    sections = read_config(config)
    overrides = overrides or {}
    # Dotted keys go first, because they may name the model that a bare key belongs to.
    for key in sorted(overrides, key=lambda key: "." not in key):
        set_key(sections, key if "." in key else _place(key, sections["model"]), overrides[key])
    check_keys(given, [*OPTION_KEYS, *_MODEL_KEYS], "option ")
    if (name := sections["pipeline"].get("name", PipelineSettings.name)) != PipelineSettings.name:
        raise UsageError(f"this config is for the pipeline {name}, not for compression; use o3d-nir run")
    build_settings(sections["pipeline"])
    configured = {**build_models(sections["model"]), **encode_options(sections["pipeline"])}
    return overrule(configured, given)


def build_models(model: Keys) -> Section:
    """The `geometry` and `attribute` options that a `model` section asks for."""
    keys = dict(model)
    attribute = mapping(keys.pop("attribute", None), "model.attribute")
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
    return convert(Options, {key: pipeline[key] for key in OPTION_KEYS if key in pipeline}, "pipeline")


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


def _encoder_class(section: Keys, default: str) -> Any:
    name = str(section.get("name", default))
    if name in ENCODERS:
        if name.startswith("NIR"):
            extras.require("torch", f"encoding with {name}")
        return resolve_name(ENCODERS[name])
    check_keys([name], [*ENCODERS, *plugins.installed()], "model ")
    return plugins.load(name)


def _build_encoder(section: Keys, default: str, where: str) -> Any:
    keys = {key: value for key, value in section.items() if key != "name"}
    return build(_encoder_class(section, default), keys, where)


def _place(key: str, model: Keys) -> str:
    """The dotted key that a bare one stands for."""
    attribute = mapping(model.get("attribute"), "model.attribute")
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
