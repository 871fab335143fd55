"""The scan coder, which codes rows in their order. docs/format-scan.md specifies it."""
