"""The models that Open3D-ML can build. Importing this package registers them."""

from o3d_nir.models.coordinate import NIRAttribute, NIRGeometry
from o3d_nir.models.multiscale import MultiscaleAttribute, MultiscaleGeometry
from o3d_nir.models.points2pix import Points2Pix

__all__ = ["MultiscaleAttribute", "MultiscaleGeometry", "NIRAttribute", "NIRGeometry", "Points2Pix"]
