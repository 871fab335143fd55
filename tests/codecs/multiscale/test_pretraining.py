import numpy as np

from o3d_nir.codecs import priors
from o3d_nir.codecs.multiscale import filtering, network, occupancy, splitting, upsampling
from o3d_nir.codecs.multiscale.pretraining.command import main
from o3d_nir.codecs.multiscale.pretraining.samples import cloud_samples


def test_a_seed_gives_the_same_finite_samples_for_every_prior():
    roles = (occupancy.ROLE, upsampling.ROLE, splitting.LOSSY_ROLE, splitting.EXACT_ROLE, filtering.ROLE)
    networks = {role: network.Network.shipped(role) for role in roles}
    first, second = (cloud_samples(networks, (0, 3)) for _ in range(2))
    for role in roles:
        assert len(first[role][0]) > 1000
        assert np.isfinite(first[role][1]).all()
        assert all(map(np.array_equal, first[role], second[role], strict=True))


def test_the_command_writes_a_prior_that_has_learned_and_loads(tmp_path, monkeypatch, capsys):
    main(f"{tmp_path} --only exact_color --steps 600 --clouds 1 --batch 64 --pool-gb 0.1 --workers 1".split())
    (path,) = tmp_path.glob("*.prior")
    monkeypatch.setattr(priors, "FOLDER", tmp_path)
    monkeypatch.setitem(priors.CURRENT, "exact_color", path.stem.removeprefix("exact_color-"))
    assert network.Network.shipped(splitting.EXACT_ROLE).mlp.weights.any()
    assert float(capsys.readouterr().out.split()[-1]) < 20  # noise would take 24 bits a colour
