"""A cloud of any size, in tiles that share one set of parameters."""
