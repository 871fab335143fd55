"""Streams of format version 1, which every release must decode to the same values.

If a test here fails, the code is wrong. Streams and hashes are only ever added, by make.py.
"""

import json
import os
import subprocess
import sys
from importlib import import_module

import pytest

import o3d_nir
from o3d_nir import formats, wire
from o3d_nir.bitstream.boxes import Task
from o3d_nir.bitstream.container import Loss
from o3d_nir.bitstream.index import open_index
from o3d_nir.bitstream.order import ORDERS
from o3d_nir.cloud import DTYPES
from o3d_nir.codecs import priors
from o3d_nir.codecs.registry import BUILT_IN
from o3d_nir.formats.notes import Notes

from . import hashes
from .recipes import RECIPES
from .sources import SOURCES

EXPECTED = json.loads(hashes.EXPECTED.read_text())

RELEASED_PRIORS = {
    "color-a6b5bf": "a6b5bf0ae9bb391ea3bf3982c253be88021f5076f3707c4dc78841a448f49f14",
    "color_filter-acc1b1": "acc1b1b062c4fbd7d501dfad55342658cd9abe55bf769755b7ecac48d6b42dc3",
    "exact_color-fb3b14": "fb3b145486504c06561974f4d1d5bb176fb8c952f08ce428fb35382c2b9b967a",
    "occupancy-0f9031": "0f9031ef42a31f59c62ad29ba62814a085e39cefda76cc10eb28d5dd90f39c3f",
    "sweep-82b987": "82b987918647a61a185dcf0a581a946f35feb3410b125f5fb91511e214114959",
    "upsampling-ce2d1a": "ce2d1a6182f121b0379492fa66a7e5fb60de33937f7bcf5627ab41b25f4ad28a",
}


@pytest.fixture(scope="module")
def indexes():
    def read(path):
        with open_index(path) as index:
            return index

    return list(map(read, hashes.STREAMS.glob("*.nir")))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_golden_stream_decodes_as_it_always_has(name):
    assert hashes.hashes(hashes.STREAMS / f"{name}.nir") == EXPECTED[name]


def test_a_generic_processor_on_one_thread_decodes_the_same_values_without_torch():
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_NUM_THREADS": "1"}
    assert json.loads(subprocess.check_output([sys.executable, hashes.__file__], env=env)) == EXPECTED


def test_each_stream_has_its_hashes_and_its_recipe():
    assert {path.stem for path in hashes.STREAMS.iterdir()} == EXPECTED.keys() == (RECIPES | SOURCES).keys()


def test_the_released_priors_are_all_there_and_unchanged():
    found = {path.stem: hashes.sha256(path.read_bytes()) for path in priors.FOLDER.glob("*.prior")}
    assert found == RELEASED_PRIORS


def test_each_task_model_and_prior_has_a_golden_stream(indexes):
    sections = {section for index in indexes for section in index.sections}
    required = [section for section in sections if not section.skippable]
    assert len(required) < len(sections)
    assert {section.task for section in required} == set(Task)
    assert {(section.task, section.model) for section in required} == BUILT_IN.keys()
    named = {
        name
        for section in required
        if BUILT_IN[section.task, section.model].has_priors
        for name in priors.read_names(wire.Reader(section.shared))
    }
    assert named == {path.stem.rpartition("-")[2] for path in priors.FOLDER.glob("*.prior")}


def test_each_order_type_and_loss_has_a_golden_stream(indexes):
    assert {tile.header.order for index in indexes for tile in index.tiles} == set(range(len(ORDERS)))
    assert {dtype for index in indexes for dtype in index.header.dtypes.values()} == set(DTYPES)
    assert {loss for index in indexes for loss in index.header.losses} == set(Loss)


@pytest.mark.parametrize("suffix", formats.SUFFIXES)
def test_each_source_format_has_a_golden_stream(indexes, suffix, ball, tmp_path):
    o3d_nir.write(tmp_path / f"a{suffix}", ball(2).select(()))
    assert o3d_nir.read(tmp_path / f"a{suffix}").source.format in {i.header.source.format for i in indexes}


def test_each_note_on_a_source_is_set_in_one_golden_stream_and_left_out_of_another(indexes):
    sources = [index.header.source for index in indexes]
    for name in ("ply", "pcd", "kitti", "text", "npy"):
        import_module(f"o3d_nir.formats.{name}")
    for kind in Notes.__subclasses__():
        keys = [json.loads(one.data or "{}").keys() for one in sources if one.format == kind.FORMAT]
        sometimes = set().union(*keys) - set.intersection(*map(set, keys))
        # KITTI's files spell no names, and every text file has a suffix.
        exempt = {"kitti": {"spelling"}, "text": {"suffix"}}.get(kind.FORMAT, set())
        assert sometimes == vars(kind()).keys() - exempt
