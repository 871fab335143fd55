"""The .nir format and its decoder: numpy and numba only."""
