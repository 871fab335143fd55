"""The models that Open3D-ML can build. Importing this package registers them."""

from o3d_nir.models.coordinate import NIRAttribute, NIRGeometry
from o3d_nir.models.multiscale import MultiscaleAttribute, MultiscaleGeometry
from o3d_nir.models.plugins import register_plugins
from o3d_nir.models.points2pix import Points2Pix

register_plugins()

__all__ = ["MultiscaleAttribute", "MultiscaleGeometry", "NIRAttribute", "NIRGeometry", "Points2Pix"]
