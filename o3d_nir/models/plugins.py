"""The models of other packages, as Open3D-ML models."""

from typing import Any, NoReturn

from o3d_nir.codecs import plugins
from o3d_nir.errors import UsageError
from o3d_nir.host.registry import BaseModel, register, registered
from o3d_nir.models.base import CodecHooks


class _Plugin(CodecHooks, BaseModel):
    """The pipeline drives it as any other. Whatever it fits, it fits inside its own `encode`."""

    def sampler(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(f"{type(self).__name__} shows no network to train; run it in PointCloudCompression")

    forward = get_loss = get_optimizer = sampler


def register_plugins() -> None:
    """A package is imported only when its model is built. A name that is taken stays as it is."""
    for name in plugins.installed():
        if name not in registered("model"):
            register(type(name, (_Plugin,), {"__module__": __name__}))
