"""What the commands print: results on stdout, everything else on stderr."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any


def say(message: str) -> None:
    print(f"o3d-nir: {_printable(message)}", file=sys.stderr)


def show_facts(facts: Iterable[tuple[str, str]]) -> None:
    show_table(list(facts), left=2)


def show_table(rows: Sequence[Sequence[str]], left: int) -> None:
    """Aligned columns: the first `left` to the left, the others to the right."""
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(padded).rstrip())


def show_json(result: Any) -> None:
    """A dataclass, or a dict of them, as JSON.

    That has no infinity, so a PSNR without error becomes the string "inf".
    """
    print(json.dumps(result, indent=2, allow_nan=False, default=partial(asdict, dict_factory=_finite)))


def _finite(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    def spelt(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(spelt, value))
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    return {key: spelt(value) for key, value in pairs}


def _printable(text: str) -> str:
    """Names come from files, and must not break the line or steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
