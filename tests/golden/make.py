"""Adds the golden streams that have a recipe but no file yet: `pytest tests/golden/make.py`.

It never replaces one. pytest runs it for the fixtures' clouds, and only when it is named.
"""

import json

import pytest

import o3d_nir
from o3d_nir import formats

from ..bitstream.second.container import File
from .hashes import EXPECTED, STREAMS, files_hash, hashes, source_path, table_hash
from .recipes import COORDINATE, RECIPES
from .sources import COLUMNS, SOURCES

_MADE = json.loads(EXPECTED.read_text()).keys()


@pytest.mark.parametrize("name", [name for name in RECIPES | SOURCES if name not in _MADE])
def test_make(name, ball, lidar, tmp_path, tmp_path_factory):
    data = RECIPES[name](ball, lidar) if name in RECIPES else _encode_file(name, tmp_path)
    draft = tmp_path_factory.mktemp("draft") / f"{name}.nir"
    draft.write_bytes(data)
    found = hashes(draft)
    if name in SOURCES:
        assert found["files"] == files_hash(tmp_path), "the file must come back byte for byte"
    if name not in COORDINATE:
        assert found["table"] == table_hash(o3d_nir.Cloud(File(data).table)), "the second decoder must agree"
    with (STREAMS / draft.name).open("xb") as file:
        file.write(data)
    expected = json.loads(EXPECTED.read_text()) | {name: found}
    EXPECTED.write_text(json.dumps(dict(sorted(expected.items())), indent=1) + "\n")


def _encode_file(name, folder):
    data, others = SOURCES[name] if isinstance(SOURCES[name], tuple) else (SOURCES[name], {})
    path = source_path(folder, name)
    for relative, content in {name: data, **others}.items():
        (path.parent / relative).parent.mkdir(exist_ok=True)
        (path.parent / relative).write_bytes(content)
    return o3d_nir.encode(
        formats.read(path, columns=COLUMNS[name]) if name in COLUMNS else path, effort="fast"
    )
