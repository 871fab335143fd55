"""Decoders of the paper's coordinate networks, in integers. docs/paper.md specifies their bytes."""
