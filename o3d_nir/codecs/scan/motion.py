"""A scan that was corrected for its vehicle's motion, as the sensor's own points and that motion.

The correction moves each point by the share of a turn that its azimuth is: p' = R(a r) p + a t. It takes the
points off their grid and their rings, and undoing it brings both back. KITTI's odometry scans are made so.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.grid import Scale
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import packing
from o3d_nir.codecs.scan.forms import from_ranks, ranks
from o3d_nir.kernels.angles import azimuth, sine_ratio
from o3d_nir.kernels.jit import kernel

MILLIMETRES = Scale(1, 1000)
MAX_ROTATION, MAX_TRANSLATION = 0.5, 100.0


@dataclass(frozen=True, eq=False)
class Motion:
    """`twist` is a whole turn's rotation vector r in radians, and then its translation t in metres.

    For each axis, `rows` lists where the formula misses the value, and `misses` by how many ranks.
    """

    twist: Array
    rows: tuple[Array, ...] = ()
    misses: tuple[Array, ...] = ()

    def values(self, points: Array, dtypes: list[np.dtype]) -> list[Array]:
        """x, y and z from (n, 3) int64 millimetres."""
        moved = MILLIMETRES.values(points, np.dtype(np.float32)).astype(np.float64)
        move(moved, self.twist)
        with np.errstate(over="ignore"):
            axes = [moved[:, k].astype(np.float32).astype(dtype) for k, dtype in enumerate(dtypes)]
        for axis, rows, misses in zip(axes, self.rows, self.misses, strict=False):
            axis[rows] = from_ranks(ranks(axis[rows]) + misses, axis.dtype)
        return axes

    def to_bytes(self) -> bytes:
        lists = (
            wire.uint(len(rows)) + packing.pack_rows(rows) + packing.pack(packing.folded(misses))
            for rows, misses in zip(self.rows, self.misses, strict=True)
        )
        return wire.double(*self.twist) + b"".join(lists)

    @classmethod
    def read(cls, reader: wire.Reader, rows: int) -> Self:
        twist = np.array([reader.double() for _ in range(6)])
        wire.require(is_valid(twist), "its vehicle's motion is out of range")
        places, misses = [], []
        for _ in range(3):
            count = reader.uint(rows)
            places.append(packing.unpack_rows(reader, count, rows))
            misses.append(packing.unfolded(packing.unpack(reader, count)))
        return cls(twist, tuple(places), tuple(misses))


def is_valid(twist: Array) -> bool:
    return bool((np.abs(twist) <= np.repeat([MAX_ROTATION, MAX_TRANSLATION], 3)).all())


@kernel
def move(points: Array, twist: Array) -> None:
    """Apply the correction to (n, 3) float64, in place."""
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        share = azimuth(x, y)
        a, b, c = share * twist[0], share * twist[1], share * twist[2]
        square = a * a + b * b + c * c
        first, half = sine_ratio(square), sine_ratio(0.25 * square)
        second = 0.5 * half * half
        u, v, w = b * z - c * y, c * x - a * z, a * y - b * x
        points[i, 0] = x + first * u + second * (b * w - c * v) + share * twist[3]
        points[i, 1] = y + first * v + second * (c * u - a * w) + share * twist[4]
        points[i, 2] = z + first * w + second * (a * v - b * u) + share * twist[5]
