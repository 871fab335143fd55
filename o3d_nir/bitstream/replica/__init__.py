"""A replica gives a file's very bytes back from its table.

The file is a series of steps. Each predicts some bytes from the next rows, by rules that are frozen in
docs/format-source.md, and patches the prediction. What is not rows is a step that has only a patch.
"""
