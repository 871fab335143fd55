"""Runs the code samples of the README and docs. A pytest plugin, for the fixture `samples`.

A block is `python`, `sh`, or `text` if it is not code. A block of any language whose first line is
`# NAME.EXT` is saved as that file. A comment on the line above a block, holding YAML, may say
how to run it:

    <!-- test {add: --effort fast, swap: {cuda: cpu}, by: tests/test_x.py::test_y} -->

`add` ends each command, and `swap` replaces text: both are for a smaller budget. `by` leaves the block to
a test that prepares what it needs, and takes the fixture `samples`.
"""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent

import pytest
import yaml

from o3d_nir.cli import main

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
_BLOCK = re.compile(
    r"^(?: *<!-- test (\{[^\n]*\}) -->\n)? *```([^\n]*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL
)


@dataclass
class Sample:
    language: str
    code: str
    add: str = ""
    swap: dict = field(default_factory=dict)
    by: str = ""

    def __post_init__(self):
        for old, new in self.swap.items():
            assert str(old) in self.code, f"nothing to swap for {old}"
            self.code = self.code.replace(str(old), str(new))

    @property
    def commands(self):
        """Each line's words."""
        lines = (shlex.split(line, comments=True) for line in self.code.replace("\\\n", " ").splitlines())
        return [words for words in lines if words]

    def run(self, names=None):
        """In the current folder. Python samples share the variables in `names`."""
        if file := re.match(r"# ([\w/.-]+\.\w+)\n", self.code):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(self.code)
        elif self.language == "python":
            exec(self.code, {} if names is None else names)
        else:
            assert self.language == "sh", f"label this block, or name its file:\n{self.code}"
            for words in self.commands:
                _execute(words, shlex.split(self.add))


class Samples(list):
    def run(self):
        names = {"__name__": "__main__"}
        for sample in self:
            sample.run(names)


def read_page(page):
    text = (ROOT / page).read_text("utf-8")
    blocks = _BLOCK.findall(text)
    assert text.count("<!-- test ") == sum(bool(how) for how, _, _ in blocks), f"{page} has a stray comment"
    return [
        Sample(language, dedent(code), **(yaml.safe_load(how) or {}))
        for how, language, code in blocks
        if language != "text"
    ]


@pytest.fixture
def samples(request):
    """The blocks that are left to this test."""
    test = f"{request.path.relative_to(ROOT).as_posix()}::{request.node.originalname}"
    found = Samples(sample for page in PAGES for sample in read_page(page) if sample.by == test)
    assert found, f"no block is left to {test}"
    return found


def _execute(words, added):
    """make and pip are too slow for the suite, and only checked. `make test-install` runs them."""
    if words[0] == "o3d-nir":
        assert main([*words[1:], *added]) == 0, shlex.join(words)
    elif words[0] == "make":
        subprocess.run([*words, "--dry-run", "--directory", ROOT], check=True)
    elif words[:2] == ["pip", "install"]:
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert set(re.findall(r"(?<=[\[,])\w+", " ".join(words))) <= declared.keys()
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run([*words, *added], check=True, env=os.environ | {"PATH": path}, timeout=180)
