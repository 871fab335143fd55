import re
from importlib.util import find_spec

import pytest
from manual import PAGES, ROOT, Samples, read_page


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize("page", PAGES)
def test_every_sample_runs(page):
    samples = Samples(sample for sample in read_page(page) if not sample.by)
    if not find_spec("open3d") and any(re.search("open3d|o3d-nir run", sample.code) for sample in samples):
        pytest.skip("this platform has no Open3D-ML")
    samples.run()


@pytest.mark.parametrize("test", sorted({sample.by for page in PAGES for sample in read_page(page)} - {""}))
def test_a_sample_that_is_left_to_another_test_is_taken_by_it(test):
    path, name = test.split("::")
    assert re.search(rf"^def {name}\([^)]*\bsamples\b", (ROOT / path).read_text(), re.MULTILINE)
