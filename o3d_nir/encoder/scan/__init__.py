"""The encoder of the scan coder: how it sees a table, and what it fits to it."""
