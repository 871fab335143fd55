"""G-PCC through MPEG's reference program, tmc3, under the common test conditions of TMC13 v23."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from o3d_nir import formats
from o3d_nir.bench import tasks
from o3d_nir.bench.codec import Outcome, Subject, Trial
from o3d_nir.bench.process import run_command
from o3d_nir.cloud import AXES
from o3d_nir.errors import UsageError

Flags = dict[str, Any]

_QPS = (51, 46, 40, 34, 28, 22)
_SCALES = (0.125, 0.25, 0.5, 0.75, 0.875, 0.9375)
_TRISOUP_QPS = {5: 40, 4: 34, 3: 28, 2: 22}  # by the log of the node's side

_COMMON = {"neighbourAvailBoundaryLog2": 8, "intra_pred_max_node_size_log2": 6, "planarModeIdcmUse": 0}
_OCTREE = {
    "trisoupNodeSizeLog2": 0,
    "maxNumQtBtBeforeOt": 4,
    "minQtbtSizeLog2": 0,
    "inferredDirectCodingMode": 1,
}
_TRISOUP = {
    "sliceMaxPointsTrisoup": 1_100_000,
    "sliceMaxPoints": 1_000_000,
    "sliceMinPoints": 449_000,
    "inferredDirectCodingMode": 0,
    "trisoupQuantizationBits": 2,
    "trisoupFineRayTracingEnabled": 0,
    "trisoupImprovedEncoderEnabled": 1,
}
_RAHT = {"transformType": 0, "rahtPredictionSearchRange": 50_000}
_PREDICTING = {
    "transformType": 1,
    "numberOfNearestNeighborsInPrediction": 3,
    "levelOfDetailCount": 12,
    "intraLodPredictionSkipLayers": 0,
    "interComponentPredictionEnabled": 0,
    "adaptivePredictionThreshold": 64,
    "qp": 4,
    "qpChromaOffset": 0,
    "colourMatrix": 8,
}
# tmc3 gives an attribute the flags that came before it, so these must be last.
_COLOR = {"convertPlyColourspace": 1, "bitdepth": 8, "attribute": "color"}


@dataclass(frozen=True)
class Gpcc:
    program: str

    def __post_init__(self) -> None:
        if not shutil.which(self.program):
            raise UsageError(f"--tmc3 must be the path of the tmc3 program, and {self.program} is none")

    def trials(self, subject: Subject, task: tasks.Task) -> Iterator[Trial]:
        if subject.voxelised:
            voxels, parents = (_count_cells(subject, side) for side in (1, 2))
            # The conditions name the clouds whose surface has no gaps, and turn the planar mode off for them.
            # Such a surface fills about four of each parent's eight voxels. Trisoup assumes one, too.
            solid = voxels > 3 * parents
            # Leaving room for duplicates costs bytes, so it is done only where they must be kept.
            merge = voxels == len(subject.cloud) or task in (tasks.LOSSY_GEOMETRY, tasks.JOINT)
            for codec, setting, geometry, color in _conditions(task, solid):
                flags = {
                    **_COMMON,
                    "planarEnabled": int(not solid),
                    "mergeDuplicatedPoints": int(merge),
                    **geometry,
                }
                if task.color:
                    flags |= color | _COLOR
                    setting += f" qp={color['qp']}" if task.dial else ""
                yield Trial(f"gpcc-{codec}", setting.strip(), partial(self._run, subject, task.color, flags))

    def _run(self, subject: Subject, color: bool, flags: Flags) -> Outcome:
        stream, restored = subject.scratch / "stream.bin", subject.scratch / "restored.ply"
        shared = {"compressedStreamPath": stream, "convertPlyColourspace": 1}
        encode, decode = [
            run_command(
                [self.program, *(f"--{key}={value}" for key, value in (shared | own).items())], "tmc3"
            )
            for own in (
                {"mode": 0, "uncompressedDataPath": subject.plain_ply(color), **flags},
                {"mode": 1, "reconstructedDataPath": restored, "outputBinaryPly": 1},
            )
        ]
        slices = re.findall(r"positions bitstream size (\d+) B", encode.output)
        # pc_error reads positions as float32, which decides which neighbours are equally near.
        decoded = formats.read(restored)
        decoded = decoded.with_fields({axis: decoded[axis].astype(np.float32) for axis in AXES})
        return Outcome(stream.stat().st_size, sum(map(int, slices)), decoded, encode, decode)


def _conditions(task: tasks.Task, solid: bool) -> Iterator[tuple[str, str, Flags, Flags]]:
    """Each rate point's mode, setting, geometry flags and colour flags."""
    if task is tasks.EXACT_GEOMETRY:
        yield "octree", "", _OCTREE, {}
    elif task is tasks.EXACT:
        yield "predicting", "", _OCTREE, _PREDICTING
    elif task is tasks.LOSSY_COLOR:
        for qp in _QPS:
            yield "raht", "", _OCTREE, {**_RAHT, "qp": qp, "qpChromaOffset": -1}
    else:
        for scale, qp in zip(_SCALES, _QPS, strict=True):
            octree = {**_OCTREE, "positionQuantizationScale": scale}
            yield "octree", f"scale={scale}", octree, {**_RAHT, "qp": qp, "qpChromaOffset": -2}
        for node, qp in _TRISOUP_QPS.items() if solid else ():
            refine = dict.fromkeys(
                ("trisoupCentroidResidualEnabled", "trisoupFaceVertexEnabled"), int(node > 2)
            )
            trisoup = {**_TRISOUP, "trisoupNodeSizeLog2": node, **refine}
            yield "trisoup", f"node={2**node}", trisoup, {**_RAHT, "qp": qp, "qpChromaOffset": -2}


def _count_cells(subject: Subject, side: int) -> int:
    cells = subject.cloud.positions.astype(np.int64) // side
    return len(np.unique(cells @ (1 << 42, 1 << 21, 1)))
