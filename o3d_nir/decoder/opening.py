"""Opens a stream that this release can decode."""

from collections.abc import Iterator
from contextlib import contextmanager

from o3d_nir.bitstream.index import Index, open_index
from o3d_nir.codecs.registry import check_known
from o3d_nir.files import PathLike


@contextmanager
def open_stream(stream: bytes | PathLike) -> Iterator[Index]:
    """As `open_index`, but a model or prior that is unknown here is refused by its name."""
    with open_index(stream) as index:
        for section in index.sections:
            if not section.skippable:
                check_known(section.task, section.model, section.shared)
        yield index
