"""What earlier runs made of a folder's files, so that the next one does only what is left.

One JSON object a line, appended before its outputs take their names. A kill at any moment therefore leaves
no output that the journal does not know.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import partial
from pathlib import Path, PurePath

import msgspec

from o3d_nir.codecs.trained import Trained
from o3d_nir.files import atomic_output, reporting

NAME = ".o3d-nir.jsonl"


@dataclass(frozen=True)
class ManifestEntry:
    """The file `name`, whose `content` under `settings` gave `outputs`. All values are digests.

    `settings` is empty for a copy. `origin` stands for the input folder, and `grid_size` is that folder's.
    `status` has the mode and the time of modification, in nanoseconds, of the file and of its label file.
    A folder has a record too, whose name ends in a slash. A file that could not be read has no outputs.
    """

    name: str
    origin: str
    content: str
    settings: str
    outputs: dict[str, str]
    grid_size: float | None = None
    status: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def is_copy(self) -> bool:
        return self.name in self.outputs


class Manifest:
    """`records` has each name's last record, and `written` the record of each (output, digest) ever made.

    It `is_whole` unless a line is cut short or missing.
    """

    def __init__(self, path: Path | None) -> None:
        """With no path, nothing outlasts this run."""
        self.path = path
        self.records: dict[str, ManifestEntry] = {}
        self.written: dict[tuple[str, str], ManifestEntry] = {}
        self.is_whole = True
        if not path:
            return
        with reporting("read", path):
            lines = path.read_bytes().splitlines() if path.exists() else []
        promised = 0
        for line in filter(None, lines):
            try:
                entry = json.loads(line)
                if type(entry) is int:
                    promised = entry
                elif all(map(_stays_inside, (record := msgspec.convert(entry, ManifestEntry)).outputs)):
                    self._keep(record)
            except ValueError, RecursionError, msgspec.ValidationError:
                self.is_whole = False
        self.is_whole &= len(self.records) >= promised and bool(lines)

    def add(self, record: ManifestEntry) -> None:
        self._keep(record)
        if self.path:
            with (
                reporting("write", self.path),
                open(self.path, "ab", opener=partial(os.open, mode=0o600)) as file,
            ):
                file.write(b"\n" + _line(record))

    def tidy(self) -> None:
        """Keep their count and the last records only, sorted, so that equal runs leave equal journals."""
        if self.path:
            with atomic_output(self.path, force=True) as file:
                file.write(b"%d\n" % len(self.records))
                file.writelines(_line(record) + b"\n" for _, record in sorted(self.records.items()))

    def _keep(self, record: ManifestEntry) -> None:
        self.records[record.name] = record
        self.written |= dict.fromkeys(record.outputs.items(), record)


def digest_of_files(paths: Iterable[Path]) -> str:
    """By content, because sizes and times survive some changes and do not survive a copy."""
    digests = []
    for path in paths:
        with reporting("read", path), path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest_of_text(" ".join(digests))


def digest_of_settings(settings: object) -> str:
    """The same for 5 and 5.0, for a list and a tuple, and after a release has added an option."""

    def opened(value: object) -> object:
        if not is_dataclass(value) or isinstance(value, Trained):
            return repr(value)
        given = {f.name: getattr(value, f.name) for f in fields(value) if getattr(value, f.name) != f.default}
        return [_label(value), dict(sorted(given.items()))]

    spelt = json.loads(json.dumps(settings, default=opened), parse_int="{}.0".format, parse_float=str)
    return digest_of_text(repr(spelt))


def _label(settings: object) -> str:
    """Stored manifests hold it, so it stays when a class of ours is renamed.

    A plugin's name is its class's.
    """
    return getattr(settings, "LABEL", type(settings).__name__)


def digest_of_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def _line(record: ManifestEntry) -> bytes:
    # Unlike msgspec, json can spell a file name that is not valid Unicode.
    return json.dumps(asdict(record)).encode()


def _stays_inside(name: str) -> bool:
    return not PurePath(name).anchor and ".." not in PurePath(name).parts and "\0" not in name
