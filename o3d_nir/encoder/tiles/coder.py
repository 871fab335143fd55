"""One tile as a task, and what a sample of the cloud decides for all of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from o3d_nir.bitstream.container import Loss, Stream
from o3d_nir.bitstream.grid import Grid
from o3d_nir.bitstream.index import Bounds
from o3d_nir.cloud import Array, Cloud
from o3d_nir.encoder.codecs import Codecs, Shared, can_share, codes_exactly
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.plan import Precedent, Route
from o3d_nir.encoder.tiles.measured import Measured
from o3d_nir.progress import Progress


class TileRows(NamedTuple):
    """A tile's rows, and for lossy coding the (n, 3) voxels of other tiles that lie next to it."""

    cloud: Cloud
    around: Array | None = None


@dataclass(frozen=True)
class CodedTile:
    """`dropped` and `notes` are as in `Encoded`."""

    stream: Stream
    bounds: Bounds
    dropped: int
    notes: tuple[str, ...]
    measured: Measured | None


@dataclass(frozen=True)
class TileCoder:
    """With nothing `shared`, each tile is coded on its own. All are thinned on one `lattice`, if any."""

    options: Options
    shared: Shared | None = None
    precedent: Precedent | None = None
    lattice: Grid | None = None

    @classmethod
    def fitted_to(cls, sample: Cloud, options: Options, progress: Progress) -> Self:
        """With the networks and steps that suit the sample, if its codecs can share them."""
        if not can_share(options):
            return cls(options)
        encoded = encode_cloud(sample, options, progress)
        plan, shared = encoded.plan, Shared(encoded.draft.parameters)
        precedent = Precedent(plan.coarseness) if plan.thinning or plan.route == Route.RESAMPLED else None
        coder = cls(options, shared, precedent, plan.prepared.grid if plan.thinning else None)
        if not options.bpp:
            return coder
        upsampled = plan.route == Route.RESAMPLED and not codes_exactly(
            Codecs.of(options, True, shared).geometry
        )
        if not (upsampled or plan.thinning):
            return cls(options)  # so many bits that each tile may as well spend its own
        shape, paint = (
            min(max(quality or 0, 1), 9) for quality in (plan.geometry_quality, plan.color_quality)
        )
        paints = Loss.COLOR in plan.prepared.header.losses
        fixed = replace(options, bpp=None, geometry_quality=shape, color_quality=paint if paints else None)
        return replace(coder, options=fixed)

    def encode(self, piece: TileRows, measure: bool) -> CodedTile:
        shared = self.shared and replace(self.shared, around=piece.around)
        encoded = encode_cloud(piece.cloud, self.options, shared=shared, precedent=self.precedent)
        stream, decoded = encoded.draft.stream, encoded.decoded
        measured = (
            Measured.of(piece.cloud, decoded, stream.header.losses) if measure and stream.rows else None
        )
        return CodedTile(stream, Bounds.around(decoded.positions), encoded.dropped, encoded.notes, measured)
