"""Point cloud compression with small overfitted networks."""
