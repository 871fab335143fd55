"""A DeepCABAC-style coder for quantised weights.

It follows the binarisation of Wiedemann et al., "DeepCABAC: A Universal Compression Algorithm for Deep
Neural Networks" (2020), and is not bit-compatible with the NNC standard:

    non-zero? -> negative? -> above 1? ... above 10? -> Exp-Golomb remainder

Each flag has adaptive contexts, and each context mixes a fast and a slow estimate.
"""

from collections.abc import Sequence

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.entropy import arithmetic
from o3d_nir.entropy.arithmetic import Coder, code_bit, code_plain
from o3d_nir.kernels.jit import kernel

_UNARY = 10
_MAX_PREFIX = 31
_NONZERO, _SIGN, _ABOVE = 0, 3, 6
_PREFIX = _ABOVE + 2 * _UNARY
_CONTEXTS = _PREFIX + _MAX_PREFIX
_CERTAIN = 1 << 30
_FAST_WINDOW, _SLOW_WINDOW = 64, 2048


def encode(tensors: Sequence[Array]) -> bytes:
    """Code integer tensors of magnitude below 2**31, each in C order. Their shapes are not stored."""
    coder = arithmetic.writer(16 * sum(tensor.size for tensor in tensors) + 256)
    for tensor in tensors:
        _code_tensor(coder, _fresh_contexts(), tensor.astype(np.int64).ravel())
    return arithmetic.finish(coder)


def decode(data: bytes, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """The int64 tensors of the given shapes. The caller bounds their size."""
    coder = arithmetic.reader(data)
    tensors = [np.zeros(shape, np.int64) for shape in shapes]
    for tensor in tensors:
        _code_tensor(coder, _fresh_contexts(), tensor.reshape(-1))
    return tensors


def _fresh_contexts() -> Array:
    """(contexts, 3) int64: the fast estimate, the slow one, and the bits seen."""
    return np.tile(np.array([_CERTAIN // 2, _CERTAIN // 2, 0], np.int64), (_CONTEXTS, 1))


@kernel
def _code_flag(coder: Coder, contexts: Array, index: int, flag: bool) -> int:
    fast, slow, seen = contexts[index, 0], contexts[index, 1], contexts[index, 2]
    bit = code_bit(coder, fast + slow >> 15, flag)
    # A young context is a plain frequency count, so that short tensors pay little for learning.
    contexts[index, 0] += (bit * _CERTAIN - fast) // min(seen + 2, _FAST_WINDOW)
    contexts[index, 1] += (bit * _CERTAIN - slow) // min(seen + 2, _SLOW_WINDOW)
    contexts[index, 2] += 1
    return bit


@kernel
def _code_tensor(coder: Coder, contexts: Array, values: Array) -> None:
    used = 0
    for value in values:  # a kernel that calls `any` imports scipy.linalg when it is loaded
        used |= value != 0
    if not code_plain(coder, 1, used):
        return
    previous = 0  # 0 after a zero, 1 after a positive value, 2 after a negative one
    for i in range(len(values)):
        known = abs(values[i])
        if not _code_flag(coder, contexts, _NONZERO + previous, known != 0):
            previous = 0
            continue
        negative = _code_flag(coder, contexts, _SIGN + previous, values[i] < 0)
        size = 1
        while size <= _UNARY and _code_flag(coder, contexts, _ABOVE + 2 * size - 2 + negative, known > size):
            size += 1
        if size > _UNARY:
            k = 0
            while k < _MAX_PREFIX and _code_flag(coder, contexts, _PREFIX + k, known >= size + (1 << k)):
                size += 1 << k
                k += 1
            size += code_plain(coder, k, known - size)
        values[i] = -size if negative else size
        previous = 1 + negative
