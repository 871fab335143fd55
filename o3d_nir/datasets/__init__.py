"""The datasets that Open3D-ML can build. Importing this package registers them."""

from o3d_nir.datasets.archives import KITTIArchive, Semantic3DArchive, SemanticKITTIArchive
from o3d_nir.datasets.folder import CloudFolder
from o3d_nir.datasets.objects import KITTIObjects, ProceduralObjects, SunRGBDObjects

__all__ = [
    "CloudFolder",
    "KITTIArchive",
    "KITTIObjects",
    "ProceduralObjects",
    "Semantic3DArchive",
    "SemanticKITTIArchive",
    "SunRGBDObjects",
]
