"""Chooses the grid, the models and the rate, and writes the stream."""
