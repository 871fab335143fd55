"""The pipelines that Open3D-ML can build. Importing this package registers them."""

from o3d_nir.pipelines.compression import PointCloudCompression

__all__ = ["PointCloudCompression"]
