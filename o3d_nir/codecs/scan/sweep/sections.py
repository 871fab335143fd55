"""Chooses the lowest version of the scan coder that holds a stream, so that more releases read it."""

from collections.abc import Sequence

from o3d_nir.bitstream.boxes import ModelId
from o3d_nir.codecs import priors
from o3d_nir.codecs.scan.model import MODEL, ScanModel
from o3d_nir.codecs.scan.sweep.recognised import SWEEP_MODEL, Recognised
from o3d_nir.codecs.scan.sweep.sweep_model import ROLE, SweepModel


def first_model(
    given: ScanModel | SweepModel | None, chunks: Sequence[Recognised | None]
) -> ScanModel | SweepModel:
    """For chunks of which some may be sweeps, with the `given` networks of either version."""
    if isinstance(given, SweepModel):
        return given
    model, recognised = given or ScanModel(), next(filter(None, chunks), None)
    return SweepModel(priors.CURRENT[ROLE], recognised, own=model.experts) if recognised else model


def name_of(model: ScanModel | SweepModel) -> ModelId:
    return SWEEP_MODEL if isinstance(model, SweepModel) else MODEL
