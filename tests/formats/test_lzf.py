import numpy as np
import pytest

from o3d_nir.errors import InputError
from o3d_nir.formats import lzf


@pytest.mark.parametrize("variant", lzf.VARIANTS)
def test_any_bytes_come_back(variant):
    rng = np.random.default_rng(0)
    for size in (*range(24), 300, 20_000):
        for kinds in (1, 3, 256):
            raw = rng.integers(0, kinds, size, np.uint8).tobytes()
            assert lzf.decompress(lzf.compress(raw, variant)[8:], size) == raw


@pytest.mark.parametrize("packed", [b"\x05ab", b"\x00a\x20\x01", b"\x00a\xe0", b"\x00a\xe0\xff\x00"])
def test_damage_never_reaches_past_the_buffers(packed):
    with pytest.raises(InputError, match="damaged"):
        lzf.decompress(packed, 16)
