"""What a stream holds, read from its header and index alone."""

from dataclasses import dataclass

from o3d_nir.bitstream.container import VERSION, Loss, Stream
from o3d_nir.bitstream.interface import Task
from o3d_nir.bitstream.order import ORDERS


@dataclass(frozen=True)
class Info:
    """`grid` is a voxel's side along x, in the file's units. `sections` gives bytes, which sum to `size`."""

    version: int
    size: int
    rows: int
    chunks: int
    fields: dict[str, str]
    source_format: str
    grid: float | None
    order: str
    losses: tuple[str, ...]
    max_error: float | None
    sections: dict[str, int]


def describe(data: bytes) -> Info:
    stream = Stream.from_bytes(data)
    header = stream.header
    sections: dict[str, int] = {}
    for i, section in enumerate(stream.sections):
        label = Task(section.task).name.lower() if section.task < len(Task) else "extension"
        sizes = {
            f"{label} weights": len(section.shared),
            label: sum(len(c.payloads[i] or b"") for c in stream.chunks),
        }
        sections |= {name: sections.get(name, 0) + size for name, size in sizes.items() if size}
    on_grid = header.max_error or Loss.GEOMETRY in header.losses or any(chunk.box for chunk in stream.chunks)
    return Info(
        version=VERSION,
        size=len(data),
        rows=stream.rows,
        chunks=len(stream.chunks),
        fields={name: dtype.name for name, dtype in header.dtypes.items()},
        source_format=header.source.format,
        grid=float(header.grid[0].size) * (header.scaling.scale[0] if header.scaling else 1)
        if on_grid
        else None,
        order=ORDERS[header.order],
        losses=tuple(str(loss.name).lower().replace("_", " ") for loss in header.losses),
        max_error=header.max_error,
        sections={"header": len(data) - sum(sections.values()), **sections},
    )
