"""Points2Pix around its networks: data, training, scoring and pictures. None of it needs Open3D."""
