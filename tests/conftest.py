from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not (path / "data").is_dir():
        pytest.skip("../shared is absent")
    return path
