"""A pinhole camera, and the z-buffer that finds the point seen at each of its pixels."""

from o3d_nir.rendering.camera import Camera
from o3d_nir.rendering.raster import Backend, rasterize

__all__ = ["Backend", "Camera", "rasterize"]
