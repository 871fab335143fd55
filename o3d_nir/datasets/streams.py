"""Where the .nir files of any dataset go: its `test_result_folder`, as for Open3D-ML's own results."""

from pathlib import Path
from typing import Any

from o3d_nir.files import atomic_output

RESULT_FOLDER = "./test"


def stream_folder(dataset: Any) -> Path:
    return Path(dataset.cfg.get("test_result_folder", RESULT_FOLDER), dataset.name)


def stream_path(dataset: Any, name: str) -> Path:
    return stream_folder(dataset) / f"{name}.nir"


def save_stream(path: Path, data: bytes, force: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path, force) as file:
        file.write(data)
