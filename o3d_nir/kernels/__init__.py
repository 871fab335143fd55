"""Integer building blocks in numba, shared by every model. See `jit` for the rule on calling them."""
