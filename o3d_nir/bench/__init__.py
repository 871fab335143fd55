"""Measures codecs on real files, and compares their rate-distortion curves."""
