"""Every built-in codec: its encoder by the name in a config, and its decoders by the names in a stream."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple

from o3d_nir import wire
from o3d_nir.bitstream.boxes import REPLICA, Extension, ModelId, Task
from o3d_nir.codecs import plugins, priors
from o3d_nir.errors import StreamError

ENCODERS = {
    "MultiscaleGeometry": "o3d_nir.codecs.multiscale.geometry_encoder:MultiscaleGeometryEncoder",
    "MultiscaleAttribute": "o3d_nir.codecs.multiscale.color_encoder:MultiscaleColorEncoder",
    "NIRGeometry": "o3d_nir.codecs.coordinate.geometry_encoder:NIRGeometryEncoder",
    "NIRAttribute": "o3d_nir.codecs.coordinate.color_encoder:NIRAttributeEncoder",
}
"""Where the encoder of each built-in model lives, for `pkgutil.resolve_name`."""


class _BuiltIn(NamedTuple):
    """`path` names what builds its decoder. It is imported late, because `info` has no time for numba."""

    path: str
    has_priors: bool = False


BUILT_IN = {
    **{
        (Task.GEOMETRY, ModelId("msg", v)): _BuiltIn(
            "multiscale.geometry:GeometryParameters.from_bytes", True
        )
        for v in (1, 2)
    },
    **{
        (Task.COLOR, ModelId("msc", v)): _BuiltIn("multiscale.color:ColorParameters.from_bytes", True)
        for v in (1, 2)
    },
    (Task.GEOMETRY, ModelId("nirg", 1)): _BuiltIn("coordinate.geometry:CoordinateGeometry.from_bytes"),
    (Task.COLOR, ModelId("nirc", 1)): _BuiltIn("coordinate.color:CoordinateColor.from_bytes"),
    (Task.FIELDS, ModelId("scan", 1)): _BuiltIn("scan.model:ScanModel.from_bytes"),
    (Task.FIELDS, ModelId("scan", 2)): _BuiltIn("scan.sweep.sweep_model:SweepModel.from_bytes", True),
}


def check_known(task: int, model: ModelId, shared: bytes) -> None:
    """Refuse a required section that only a later release can decode. Other packages' models pass."""
    named = f"the model {model.name!r}, version {model.version}"
    if (task, model) == (Extension.REPLICA, REPLICA):
        return
    wire.require_known(task < len(Task), named)
    if plugins.is_reserved(model.name):
        wire.require_known((task, model) in BUILT_IN, named)
        if BUILT_IN[Task(task), model].has_priors:
            priors.read_names(wire.Reader(shared))


def find_decoder(task: int, model: ModelId) -> Callable[[bytes], Any]:
    """What builds the decoder of a model that has passed `check_known`, from its shared bytes."""
    if plugins.is_reserved(model.name):
        return resolve_name(f"{__package__}.{BUILT_IN[Task(task), model].path}")
    needs = f"the stream needs the model {model.name!r}, version {model.version}"
    if model.name not in plugins.installed():
        raise StreamError(f"{needs}, which is not installed; install its package")
    plugin = plugins.load(model.name)
    own_task = Task.GEOMETRY if plugins.codes_geometry(plugin) else Task.COLOR
    if task != own_task or model.version not in plugin.decoders:
        raise StreamError(f"{needs}, which the installed {model.name} cannot decode; upgrade its package")
    return plugin.decoders[model.version]
