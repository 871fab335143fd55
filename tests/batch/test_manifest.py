from o3d_nir.batch.manifest import digest_of_settings
from o3d_nir.encoder.options import Options


def digest(**options):
    return digest_of_settings([Options(**options), False])


def test_the_digest_that_names_stored_checkpoints_never_changes():
    assert digest(quality=5, fields=["a"]) == "fd9296623395e57557fd9041"
    assert digest(quality=5.0, fields=("a",), seed=0) == digest(quality=5, fields=["a"])
    assert digest(quality=5, seed=1) != digest(quality=5)
