"""NumPy's .npy: an (n, k) array or a structured one. Pickled objects are never loaded."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO, ClassVar

import numpy as np
from numpy.lib import format as npy

from o3d_nir.cloud import Cloud
from o3d_nir.errors import InputError
from o3d_nir.formats import arrays, columns
from o3d_nir.formats.notes import Notes

_LONGEST_HEADER = 1 << 19


@dataclass(frozen=True)
class NpyNotes(Notes):
    FORMAT: ClassVar = "npy"
    structured: bool = False
    spelling: dict[str, str] = field(default_factory=dict)


def read(path: Path, points_only: bool) -> Cloud:
    try:
        # Mapping checks the header's shape against the file's size before anything is allocated.
        with warnings.catch_warnings(action="ignore"):
            array = np.array(npy.open_memmap(path, "r", max_header_size=_LONGEST_HEADER))
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError, RecursionError) as error:
        raise InputError("it is truncated, holds Python objects or is not a .npy file") from error
    fields, spelling = arrays.from_array(array)
    return Cloud(fields, source=NpyNotes(bool(array.dtype.names), spelling).pack())


def write(file: BinaryIO, cloud: Cloud, name: str) -> None:
    """A plain array if it would be read back with the same names and types, else a structured one."""
    notes = NpyNotes.unpack(cloud.source)
    table = columns.unscaled(cloud)
    values = list(table.values())
    uniform = len({column.dtype for column in values}) == 1 and values[0].dtype != bool
    if uniform and not notes.structured and arrays.guess_names(values) == list(table):
        array = np.stack(values, axis=1)
    else:
        spelt = columns.respell(table, notes.spelling)
        array = np.rec.fromarrays(values, [(key, column.dtype) for key, column in spelt.items()])
    with warnings.catch_warnings(action="ignore"):  # that wide or non-Latin headers need NumPy 1.17
        np.save(file, array, allow_pickle=False)
