"""Draco through DracoPy, for the exact tasks. As a program: python -m o3d_nir.bench.draco IN OUT."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import DracoPy
import numpy as np

from o3d_nir import formats
from o3d_nir.bench.codec import Outcome, Subject, Trial
from o3d_nir.bench.process import run_command, time_call
from o3d_nir.bench.tasks import Task
from o3d_nir.cloud import AXES, CHANNELS, Cloud

_LEVEL = 10


@dataclass(frozen=True)
class Draco:
    warm: bool

    def trials(self, subject: Subject, task: Task) -> Iterator[Trial]:
        if subject.voxelised and not task.dial:
            yield Trial("draco", f"level={_LEVEL}", partial(self._run, subject, task.color))

    def _run(self, subject: Subject, color: bool) -> Outcome:
        source = subject.plain_ply(color)
        stream, restored = subject.scratch / "stream.drc", subject.scratch / "restored.ply"
        encode = run_command([sys.executable, "-m", __name__, source, stream], "Draco")
        decode = run_command([sys.executable, "-m", __name__, stream, restored], "Draco")
        encode_warm = decode_warm = None
        if self.warm:
            data, encode_warm = time_call(partial(_encode, formats.read(source)))
            decode_warm = time_call(partial(_decode, data))[1]
        size, decoded = stream.stat().st_size, formats.read(restored)
        return Outcome(size, None if color else size, decoded, encode, decode, encode_warm, decode_warm)


def _encode(cloud: Cloud) -> bytes:
    bits = max(int(cloud.positions.max()).bit_length(), 1)
    return DracoPy.encode(
        cloud.stack(AXES),
        colors=cloud.colors if cloud.has_color else None,
        compression_level=_LEVEL,
        quantization_bits=bits,
        quantization_range=2**bits - 1,  # one step a voxel, which loses nothing
        quantization_origin=[0, 0, 0],
    )


def _decode(data: bytes) -> Cloud:
    decoded = DracoPy.decode(data)
    columns = dict(zip(AXES, np.asarray(decoded.points, np.float32).T, strict=True))
    if decoded.colors is not None:
        columns.update(zip(CHANNELS, decoded.colors.T, strict=True))
    return Cloud(columns)


def _convert(source: Path, target: Path) -> None:
    if target.suffix == ".drc":
        target.write_bytes(_encode(formats.read(source)))
    else:
        formats.write(target, _decode(source.read_bytes()), force=True)


if __name__ == "__main__":
    _convert(Path(sys.argv[1]), Path(sys.argv[2]))
