"""The sample that `o3d-nir demo` compresses, and the picture that it draws."""
