"""Decoders of the paper's coordinate networks, in integers. docs/format-coordinate.md has their bytes."""
