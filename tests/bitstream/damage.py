"""Damages a stream where it matters, and makes its checksums right again."""

import io
import json
import math
from dataclasses import replace
from importlib import import_module
from unittest.mock import patch

import o3d_nir
from o3d_nir import wire
from o3d_nir.bitstream import container
from o3d_nir.bitstream.index import Index
from o3d_nir.cloud import DTYPES, Scaling, Source
from o3d_nir.formats.kitti import KittiNotes

REALS = [0, -0.0, 0.5, 1, -1, 100, 2**24, 1e-320, 1e300, -1e308, math.inf, math.nan]
WORDS = [
    "",
    " ",
    "x",
    "red",
    "alpha",
    "label",
    "rgb",
    "_",
    "a b",
    "#",
    "\0",
    "\x1b[2J",
    "\udc80",
    "\ud800",
    "é" * 300,
]
FORMATS = ["", "ply", "pcd", "las", "kitti", "text", "npy", "other"]
NOTES = {
    "spelling": lambda pick: {pick("xyz"): pick(WORDS), "intensity": pick(WORDS)},
    "comments": lambda pick: [pick(["comment ", "#", ""]) + pick(WORDS)],
    "sized": lambda pick: [pick(["int64", "uint64", "float32", "float", "half"])],
    "encoding": lambda pick: pick(["ascii", "binary", "binary_compressed", "binary_big_endian"]),
    "packed": lambda pick: pick(["rgb F", "rgba U", "rgb I", "no", "rgb"]),
    "arrays": lambda pick: {pick(WORDS): pick([0, 2, 2**14, 2**70])},
    "decimals": lambda pick: {pick("xyz"): pick([-1, 0, 9, 15, 17, 400])},
    **dict.fromkeys(
        ["shape", "scans"], lambda pick: [pick([0, 1, -1, 30, 2**70]) for _ in range(pick([1, 2]))]
    ),
    **dict.fromkeys(["titles", "remarks"], lambda pick: [pick(["#", ""]) + pick(WORDS)]),
    **dict.fromkeys(["version", "viewpoint", "header_mark"], lambda pick: pick(WORDS)),
    **dict.fromkeys(["separator", "suffix"], lambda pick: pick([",", ";", "\t", "", ".pts", ".csv"])),
    **dict.fromkeys(
        ["header", "open_end", "structured", "crlf", "label_column"], lambda pick: pick([True, 0])
    ),
}


class Victim:
    """A sound stream, with the place and the limit of each number that the decoder reads from it."""

    def __init__(self, data):
        index = Index.read(io.BytesIO(data))
        entries = [*index.weave, *(entry for tile in index.tiles for entry in tile.entries)]
        self.header, self.chunks = index.header, [entry.load(index.file) for entry in entries]
        self.head = container.read_head(index.file)[0].data
        self.order, self.numbers = o3d_nir.info(data).order, []
        with patch.multiple(
            wire.Reader, uint=self._noting(wire.Reader.uint), double=self._noting(wire.Reader.double)
        ):
            self.cloud = o3d_nir.decode(data)
        self.blobs = [self.head, *(payload for chunk in self.chunks for payload in chunk.payloads if payload)]
        self.numbers = sorted(
            number
            for number in set(self.numbers)
            if any(number[0] == blob or wire.blob(number[0]) in blob for blob in self.blobs)
        )

    def _noting(self, read):
        def noted(reader, *limits, **named):
            start, value = reader.position, read(reader, *limits, **named)
            most = -1 if isinstance(value, float) else (*limits, 2**64 - 1)[0]
            self.numbers.append((reader.data, start, reader.position, most))
            return value

        return noted

    def damaged(self, rng):
        """`rng` is a `random.Random`."""
        (change,) = rng.choices([self._number, self._bytes, self._field, self._source], [5, 2, 1, 2])
        old, new = change(rng)

        def edit(blob):
            return new if blob == old else blob and blob.replace(wire.blob(old), wire.blob(new), 1)

        head, body = edit(self.head), b""
        for chunk in self.chunks:
            edited = replace(chunk, payloads=[edit(payload) for payload in chunk.payloads])
            head, body = head.replace(*map(container.entry_bytes, (chunk, edited))), body + edited.body
        start = container.MAGIC + wire.uint(container.VERSION) + wire.blob(head)
        return start + container.checksum([start]) + body

    def _number(self, rng):
        """One number at or about its limits, or near what it was."""
        blob, start, end, most = rng.choice(self.numbers)
        if most < 0:
            new = wire.double(rng.choice(REALS))
        else:
            near = max(wire.Reader(blob[start:end]).uint() + rng.randint(-4, 4), 0)
            some = rng.randint(0, most) >> rng.randint(0, most.bit_length())
            new = wire.uint(rng.choice([0, 1, most, most + 1, max(most - 1, 0), near, near, some, some]))
        return blob, blob[:start] + new + blob[end:]

    def _bytes(self, rng):
        blob = rng.choice([rng.choice(self.blobs), rng.choice(self.numbers)[0]])
        return blob, spoiled(blob, rng)

    def _field(self, rng):
        fields = list(self.header.dtypes.items())
        name, dtype = fields[at := rng.randrange(len(fields))]
        renamed = rng.choice([word for word in WORDS if word != "\ud800"]), dtype
        fields[at : at + 1] = rng.choice([[], [renamed], [(name, rng.choice(DTYPES))], [fields[at], renamed]])
        scaling = Scaling(*(tuple(rng.choices(REALS, k=3)) for _ in range(2)))
        return self._with_header(**rng.choice([{"dtypes": dict(fields)}] * 3 + [{"scaling": scaling}]))

    def _source(self, rng):
        kind, data = self.header.source.format, self.header.source.data
        if kind == "las" or rng.random() < 0.1:
            data = spoiled(data, rng)
        elif kind:
            notes = KittiNotes if kind == "kitti" else import_module(f"o3d_nir.formats.{kind}").NOTES
            names = sorted(NOTES.keys() & vars(notes()).keys())
            changes = {name: NOTES[name](rng.choice) for name in rng.choices(names, k=2)}
            data = json.dumps(json.loads(data or b"{}") | changes).encode()
        return self._with_header(source=Source(rng.choice([kind] * 40 + FORMATS), data))

    def _with_header(self, **changes):
        old, new = self.header.to_bytes(), replace(self.header, **changes).to_bytes()
        return self.head, self.head.replace(old, new, 1)


def spoiled(blob, rng):
    at, size = rng.randint(0, len(blob)), rng.choice([1, 1, 2, 4, 8, 40])
    noise = rng.choice([rng.randbytes(size), bytes(size), b"\xff" * size])
    rest = rng.choice([blob[at + size :]] * 4 + [blob[at:], b""])
    return blob[:at] + rng.choice([noise] * 5 + [b""]) + rest
