"""From a stream to its cloud or its file, with numpy and numba only."""
