"""The one torch loop, its optimiser and its checkpoint."""
