"""Points2Pix around its networks: data, training, scoring and pictures. None of it needs Open3D."""

# ruff: noqa: E402
from o3d_nir import extras

extras.require("torch", "Points2Pix")

from o3d_nir.points2pix.detectors import Detection, Detector
from o3d_nir.points2pix.painter import Painter
from o3d_nir.points2pix.procedural import toy_car

__all__ = ["Detection", "Detector", "Painter", "toy_car"]
