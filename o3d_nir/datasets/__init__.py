"""The datasets that Open3D-ML can build. Importing this package registers them."""

from o3d_nir.datasets.folder import CloudFolder

__all__ = ["CloudFolder"]
