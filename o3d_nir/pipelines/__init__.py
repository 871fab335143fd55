"""The pipelines that Open3D-ML can build. Importing this package registers them."""

from o3d_nir.pipelines.compression import PointCloudCompression
from o3d_nir.pipelines.points_to_image import PointsToImage

__all__ = ["PointCloudCompression", "PointsToImage"]
