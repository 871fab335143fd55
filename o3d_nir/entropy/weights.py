"""Uniformly quantised tensors and their bytes, for every model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.entropy import deepcabac

_MAX_DIVISOR = 1 << 20


def layer_shapes(widths: Sequence[int]) -> list[tuple[int, ...]]:
    """Of each dense layer's matrix and bias in turn, for the widths from the inputs to the outputs."""
    return [shape for inputs, outputs in pairwise(widths) for shape in ((outputs, inputs), (outputs,))]


@dataclass(frozen=True, eq=False)
class Weights:
    """Tensors whose real values are `levels / divisor`."""

    levels: Sequence[Array]
    divisor: int

    @classmethod
    def quantise(cls, tensors: Iterable[Array], divisor: int) -> Self:
        return cls([np.rint(tensor * divisor).astype(np.int64) for tensor in tensors], divisor)

    @property
    def hidden(self) -> list[int]:
        """The hidden layers' widths, if the tensors have `layer_shapes`."""
        return [len(bias) for bias in self.levels[1:-1:2]]

    def to_bytes(self) -> bytes:
        """The shapes are not stored."""
        return wire.uint(self.divisor) + wire.blob(deepcabac.encode(self.levels))

    @classmethod
    def read(cls, reader: wire.Reader, shapes: Sequence[tuple[int, ...]]) -> Self:
        divisor = reader.uint(_MAX_DIVISOR, least=1)
        return cls(deepcabac.decode(reader.blob(), shapes), divisor)

    def fixed_point(self, fraction: int) -> list[Array]:
        """The values as int64 with `fraction` fractional bits, halves rounded up."""
        return [((level << fraction) + self.divisor // 2) // self.divisor for level in self.levels]
