"""The same objects after their scans have been through the codec."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from o3d_nir import api
from o3d_nir.points2pix.frames import Source
from o3d_nir.points2pix.subjects import Subject, cut_subject
from o3d_nir.progress import Progress


def recut(
    source: Source, subjects: Sequence[Subject], voxel_size: float, progress: Progress
) -> tuple[list[Subject], float]:
    """Each object with the decoded points in its box, and the streams' bits per point of the scans."""
    decoded: list[Subject] = []
    bits = points = 0
    for name, group in groupby(subjects, lambda subject: subject.frame):
        frame = source.read(name)
        stream = api.encode(frame.scan, voxel_size=voxel_size, effort="fast")
        bits, points = bits + 8 * len(stream), points + len(frame.scan)
        frame = replace(frame, scan=api.decode(stream))
        for subject in group:
            cut = cut_subject(frame, subject.place)
            decoded.append(replace(subject, points=cut.points, reflectance=cut.reflectance))
        progress(f"compressing scans at {voxel_size:g}", len(decoded), len(subjects))
    return decoded, bits / points
