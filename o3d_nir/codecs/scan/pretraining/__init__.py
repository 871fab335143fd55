"""Simulated lidars in procedural scenes, and the command that trains the sweep prior on them."""
