from dataclasses import dataclass, replace

import pytest

from o3d_nir.codecs.multiscale.geometry_encoder import MultiscaleGeometryEncoder
from o3d_nir.codecs.registry import ENCODERS
from o3d_nir.config import config_names, load_options, parse_overrides
from o3d_nir.encoder.options import Options
from o3d_nir.errors import UsageError


@dataclass(frozen=True)
class Shape:
    rate: float = 1.0
    steps: int = 10
    widths: tuple[int, ...] = (8,)

    def pitch(self, quality):
        return 1


@dataclass(frozen=True)
class Paint:
    steps: int = 20
    dither: bool = False


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Writes a config, which may name the two models above."""
    monkeypatch.setitem(ENCODERS, "Shape", f"{__name__}:Shape")
    monkeypatch.setitem(ENCODERS, "Paint", f"{__name__}:Paint")

    def write(text="model: {name: Shape, attribute: {name: Paint}}"):
        (tmp_path / "config.yml").write_text(text)
        return tmp_path / "config.yml"

    return write


def test_no_config_gives_the_defaults():
    assert load_options() == Options()


def test_sections_become_models_and_options(config):
    path = config("""
        dataset: {name: Anything}
        model: {name: Shape, rate: 1e-4, steps: 1.2e6, widths: [4, 2], attribute: {name: Paint, dither: true}}
        pipeline: {name: PointCloudCompression, main_log_dir: logs, quality: 3, effort: fast}
    """)
    assert load_options(path) == Options(
        quality=3, effort="fast", geometry=Shape(1e-4, 1_200_000, (4, 2)), attribute=Paint(dither=True)
    )


def test_overrides_are_dotted_or_bare(config):
    overrides = parse_overrides(["rate=1e-4", "model.attribute.steps=5", "dither=true", "seed=7"])
    assert load_options(config(), overrides) == Options(
        seed=7, geometry=Shape(1e-4), attribute=Paint(5, True)
    )


@pytest.mark.usefixtures("config")
def test_overrides_choose_models_without_a_config():
    overrides = parse_overrides(["rate=2", "model.name=Shape", "model.attribute.name=Paint"])
    assert load_options(None, overrides).geometry == Shape(rate=2)


def test_one_key_of_a_group_leaves_the_others_alone():
    default = MultiscaleGeometryEncoder().occupancy
    assert load_options(None, {"model.occupancy.steps": 3}).geometry.occupancy == replace(default, steps=3)


def test_given_options_beat_the_config(config):
    path = config("pipeline: {geometry_quality: 3, effort: fast, seed: 4}")
    assert load_options(path, seed=5, quality=7) == Options(quality=7, effort="fast", seed=5)
    assert load_options(path, bpp=1) == Options(bpp=1, effort="fast", seed=4)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("steps=3", "write model.steps or model.attribute.steps"),
        ("rat=3", "did you mean rate"),
        ("model.widht=[3]", "model.widht; did you mean widths"),
        ("pipeline.qualty=3", "did you mean quality"),
        ("modle.rate=3", "did you mean model"),
        ("model.name=Shap", "did you mean Shape"),
        ("model.attribute.name=Shape", "a colour model"),
        ("model.steps=2.5", "model.steps cannot be 2.5"),
        ("rate=fast", "model.rate cannot be 'fast'"),
        ("quality=true", "pipeline.quality cannot be True"),
        ("quality=10", "from 1 to 9"),
        ("model.name.x=1", "model.name must hold keys"),
        ("widths=[1,", "not valid YAML"),
        ("rate", "KEY=VALUE"),
    ],
)
def test_a_wrong_override_is_explained(config, assignment, message):
    with pytest.raises(UsageError, match=message):
        load_options(config(), parse_overrides([assignment]))


@pytest.mark.parametrize(
    ("text", "message"),
    [("- 1", "must hold keys"), ("models: {}", "did you mean model"), ("a: b: c", "not valid YAML")],
)
def test_a_wrong_file_is_explained_in_one_line(config, text, message):
    with pytest.raises(UsageError, match=message) as caught:
        load_options(config(text))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", config_names())
def test_each_shipped_config_loads_by_name(name):
    if name.startswith(("points2pix", "randlanet")):
        with pytest.raises(UsageError, match="not for compression"):
            load_options(name)
    else:
        assert load_options(name).geometry.pitch(5)[0] > 0


def test_a_missing_config_lists_those_that_exist():
    assert "multiscale" in config_names()
    with pytest.raises(UsageError, match="multiscale"):
        load_options("multiscal")
