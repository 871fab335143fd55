"""Trains the multiscale priors on procedural clouds."""
