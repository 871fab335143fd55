import re
from importlib.util import find_spec
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
NEEDS_HOST = pytest.mark.skipif(not find_spec("open3d"), reason="this platform has no Open3D-ML")


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize("page", ["cli.md", "python.md", pytest.param("open3d-ml.md", marks=NEEDS_HOST)])
def test_every_sample_runs(page, cli):
    samples = re.findall(r"^```(\w*)\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    assert samples
    names = {}
    for language, code in samples:
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)
        else:
            for line in code.splitlines():
                cli(line.removeprefix("o3d-nir "))
