"""What earlier runs made of a folder's files, so that the next one does only what is left.

One JSON object a line, appended before its outputs take their names. A kill at any moment therefore leaves
no output that the journal does not know.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path, PurePath

import msgspec

from o3d_nir.files import atomic_output, reporting

NAME = ".o3d-nir.jsonl"


@dataclass(frozen=True)
class Record:
    """The file `name`, whose `content` under `settings` gave `outputs`. All values are digests.

    `settings` is empty for a copy. `origin` stands for the input folder, and `grid_size` is that folder's.
    """

    name: str
    origin: str
    content: str
    settings: str
    outputs: dict[str, str]
    grid_size: float | None = None


class Journal:
    """`records` has each name's last record, and `written` the record of each (output, digest) ever made."""

    def __init__(self, path: Path | None) -> None:
        """With no path, nothing outlasts this run."""
        self.path = path
        self.records: dict[str, Record] = {}
        self.written: dict[tuple[str, str], Record] = {}
        if not path:
            return
        with reporting("read", path):
            lines = path.read_bytes().splitlines() if path.exists() else []
        for line in lines:
            try:
                record = msgspec.convert(json.loads(line), Record)
            except ValueError, RecursionError, msgspec.ValidationError:
                continue  # a line that a kill cut short
            if all(map(_stays_inside, record.outputs)):
                self._keep(record)

    def add(self, record: Record) -> None:
        self._keep(record)
        if self.path:
            with reporting("write", self.path), self.path.open("ab") as file:
                file.write(b"\n" + _line(record))

    def tidy(self) -> None:
        """Keep the last records only, sorted, so that equal runs leave equal journals."""
        if self.path:
            with atomic_output(self.path, force=True) as file:
                file.writelines(_line(record) + b"\n" for _, record in sorted(self.records.items()))

    def _keep(self, record: Record) -> None:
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
        if not is_dataclass(value):
            return repr(value)
        given = {f.name: getattr(value, f.name) for f in fields(value) if getattr(value, f.name) != f.default}
        return [type(value).__name__, dict(sorted(given.items()))]

    spelt = json.loads(json.dumps(settings, default=opened), parse_int="{}.0".format, parse_float=str)
    return digest_of_text(repr(spelt))


def digest_of_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def _line(record: Record) -> bytes:
    # Unlike msgspec, json can spell a file name that is not valid Unicode.
    return json.dumps(asdict(record)).encode()


def _stays_inside(name: str) -> bool:
    return not PurePath(name).anchor and ".." not in PurePath(name).parts and "\0" not in name
