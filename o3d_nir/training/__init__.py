"""Trains the shipped priors on procedural clouds: `python -m o3d_nir.training`."""
