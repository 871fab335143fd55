"""torch modules, their losses and the loop that fits them. Nothing here imports Open3D."""
