import numpy as np
import pytest

from o3d_nir import formats
from o3d_nir.errors import InputError

PLAIN = np.random.default_rng(0).normal(size=(9, 5))


@pytest.mark.parametrize(
    "array", [PLAIN, PLAIN[:0, :3], PLAIN[:, :4].astype("f2"), np.rec.fromarrays(PLAIN.T[:3], names="X,Y,Z")]
)
def test_an_array_comes_back_as_it_was(tmp_path, save, array):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(
        np.load(save("a.npy", formats.read(tmp_path / "a.npy"))), array, strict=True
    )


def test_objects_are_never_unpickled(tmp_path):
    class Witness:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.save(tmp_path / "a.npy", np.array([[Witness()] * 3]))
    with pytest.raises(InputError, match="Python objects"):
        formats.read(tmp_path / "a.npy")
    assert not (tmp_path / "unpickled").exists()


def test_a_second_array_in_the_file_is_not_dropped_unasked(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.save(file, np.asfortranarray(PLAIN))
        np.save(file, PLAIN)
    with pytest.raises(InputError, match="more than the 9 rows"):
        formats.read(tmp_path / "a.npy")
    np.testing.assert_array_equal(formats.read(tmp_path / "a.npy", points_only=True).positions, PLAIN[:, :3])
