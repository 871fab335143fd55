"""The models that Open3D-ML can build. Importing this package registers them."""
