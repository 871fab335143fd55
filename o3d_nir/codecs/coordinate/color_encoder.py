"""The encoder of NIRAttribute: fit colour on the voxels that the decoder will have, then quantise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Coded, Job, Part
from o3d_nir.codecs.coordinate.color import MODEL, CoordinateColor
from o3d_nir.codecs.coordinate.encoder import CoordinateEncoder, Graded, joined
from o3d_nir.codecs.coordinate.networks import AttributeNetwork
from o3d_nir.codecs.coordinate.sampling import ColorSampler
from o3d_nir.fitting.loop import find_device


@dataclass(frozen=True, kw_only=True)
class NIRAttributeEncoder(CoordinateEncoder):
    LABEL = "NIRAttributeEncoder"
    name = "NIRAttribute"
    outputs = 3
    nearest_targets = True

    blocks: int = 3
    sparsity: Graded = (16, 0.0625)
    steps: Graded = 200_000
    divisor: Graded = 4096

    def encode(self, parts: Sequence[Part], colors: Sequence[Array], job: Job) -> Coded:
        (voxels, frame), targets = joined(parts), np.concatenate(colors)
        plan = self.plan(frame, len(voxels), job)
        sampler = ColorSampler(voxels, targets, frame, self.batch_size, find_device(job.device))
        fingerprint = self._fingerprint(plan, job.seed, np.hstack([voxels, targets]))
        model = CoordinateColor(self._fit(plan, AttributeNetwork, sampler, fingerprint, job))
        decoded = [model.decode(b"", part.box, part.voxels) for part in parts]
        return Coded.of(MODEL, model, [b""] * len(parts), decoded)
