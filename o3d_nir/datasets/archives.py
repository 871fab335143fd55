"""Open3D-ML's KITTI, SemanticKITTI and Semantic3D, read from what `o3d-nir encode FOLDER ARCHIVE` wrote.

Each class is the stock one but for reading a scan. Its lists hold the paths that the scans would have once
restored, so the stock code finds their names, calibration and boxes.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from o3d_nir import api
from o3d_nir.batch.manifest import digest_of_text
from o3d_nir.cloud import AXES, Array, Cloud
from o3d_nir.convert import local_origin
from o3d_nir.decoder.opening import open_stream
from o3d_nir.errors import InputError
from o3d_nir.files import dataset_folder
from o3d_nir.formats.columns import LABEL
from o3d_nir.host import registry as host
from o3d_nir.host.stock import checked_keys, is_stock
from o3d_nir.samples import Sample

_NIR = ".nir"
_BLOCK_ROWS = 1 << 20
_MAY_LACK_LABELS = ("test", "testing", "all")


class _Archive:
    """Comes before the stock dataset among the bases."""

    cfg: Any
    train_files: list[str]
    val_files: list[str]
    test_files: list[str]

    def __init__(self, dataset_path: str | Path | None = None, **keys: Any) -> None:
        stock = next(cls for cls in type(self).__mro__ if is_stock(cls))
        keys = {"name": type(self).__name__, **checked_keys(stock, keys, "dataset")}
        super().__init__(dataset_path=str(dataset_folder(dataset_path)), **keys)  # type: ignore[call-arg]

    def _scans(self, pattern: str, needed: bool = True) -> list[str]:
        root = Path(self.cfg.dataset_path)
        streams = root.glob(pattern + _NIR)
        found = sorted(str(path).removesuffix(_NIR) for path in streams if not path.name.startswith("."))
        if needed and not found:
            raise InputError(f"{root} holds no {pattern}{_NIR}; make it with o3d-nir encode FOLDER ARCHIVE")
        return found


class _ArchiveSplit:
    """Comes before the stock split among the bases."""

    path_list: list[str]
    cfg: Any

    def __init__(self, dataset: Any, split: str) -> None:
        super().__init__(dataset, split)  # type: ignore[call-arg]
        # The host's cache knows a scan by its name alone, and KITTI's `all` has each name twice.
        names = {self.get_attr(index)["name"] for index in range(len(self.path_list))}
        own = f"archive-{_fingerprint(split, self._files())}"
        usable = dataset.cfg.cache_dir and len(names) == len(self.path_list)
        cache = str(Path(dataset.cfg.cache_dir, own)) if usable else None
        self.cfg = host.Config({**dataset.cfg.cfg_dict, "cache_dir": cache})

    def get_attr(self, idx: int) -> dict[str, Any]:
        attr = super().get_attr(idx)  # type: ignore[misc]
        return {**attr, "path": attr["path"] + _NIR}

    def _files(self) -> list[Path]:
        return [Path(path + _NIR) for path in self.path_list]


@host.register
class KITTIArchive(_Archive, host.KITTI):
    def __init__(self, dataset_path: str | Path | None = None, **keys: Any) -> None:
        super().__init__(dataset_path, **keys)
        self.test_files = self._scans("testing/velodyne/*.bin", needed=False)
        self.all_files = self._scans("training/velodyne/*.bin", needed=not self.test_files)
        self.train_files, self.val_files = [], []
        for path in self.all_files:
            if not (frame := Path(path).stem).isdecimal():
                raise InputError(f"{path}{_NIR} is not named by a frame's number, which decides its split")
            (self.train_files if int(frame) < self.cfg.val_split else self.val_files).append(path)

    def get_split(self, split: str) -> _KITTISplit:
        return _KITTISplit(self, split)

    @staticmethod
    def read_lidar(path: str) -> Array:
        return _columns(api.decode(path + _NIR), (*AXES, "intensity"), path)

    @staticmethod
    def read_calib(path: str) -> dict[str, Array]:
        if not Path(path).is_file():
            raise InputError(f"the archive has no {path}; copy it from the original dataset")
        return host.KITTI.read_calib(path)


class _KITTISplit(_ArchiveSplit, host.KITTISplit):
    def _files(self) -> list[Path]:
        scans = super()._files()
        texts = ((path.parents[1], path.name.partition(".")[0]) for path in scans)
        return scans + [
            root / kind / f"{frame}.txt" for root, frame in texts for kind in ("calib", "label_2")
        ]


@host.register
class SemanticKITTIArchive(_Archive, host.SemanticKITTI):
    def get_split(self, split: str) -> _SemanticKITTISplit:
        return _SemanticKITTISplit(self, split)

    def get_split_list(self, split: str) -> list[str]:
        self._scans("dataset/sequences/*/velodyne/*.bin")  # refuses a folder that is no archive
        listed = map(Path, super().get_split_list(split))
        streams = [path for path in listed if path.suffix == _NIR and not path.name.startswith(".")]
        return [str(path.with_suffix("")) for path in streams]


class _SemanticKITTISplit(_ArchiveSplit, host.SemanticKITTISplit):
    def get_data(self, idx: int) -> Sample:
        path = self.path_list[idx]
        cloud = api.decode(path + _NIR)
        if LABEL in cloud.fields:  # whose upper half is the instance
            labels = self.remap_lut_val[cloud[LABEL] & 0xFFFF]
        elif self.split in _MAY_LACK_LABELS:
            labels = np.zeros(len(cloud), np.int32)
        else:
            raise InputError(f"{path}{_NIR} has no labels, which the {self.split} split needs")
        feat = _columns(cloud, ["intensity"], path) if "intensity" in cloud.fields else None
        return {"point": _columns(cloud, AXES, path), "feat": feat, "label": labels}


@host.register
class Semantic3DArchive(_Archive, host.Semantic3D):
    feat_is_color = True

    def __init__(self, dataset_path: str | Path | None = None, **keys: Any) -> None:
        super().__init__(dataset_path, **keys)
        self.all_files = self._scans("*.txt")
        self.train_files, self.val_files, self.test_files = [], [], []
        for path in self.all_files:
            with open_stream(path + _NIR) as index:
                labelled = LABEL in index.header.dtypes
            if not labelled:
                self.test_files.append(path)
            elif any(name in Path(path).name for name in self.cfg.val_files):
                self.val_files.append(path)
            else:
                self.train_files.append(path)

    def get_split(self, split: str) -> _Semantic3DSplit:
        return _Semantic3DSplit(self, split)


class _Semantic3DSplit(_ArchiveSplit, host.Semantic3DSplit):
    def get_data(self, idx: int) -> Sample:
        """Coordinates too large for float32 are relative to an `origin`, which other scans do not have."""
        path = self.path_list[idx]
        cloud = api.decode(path + _NIR)
        origin, points = (
            local_origin(cloud.take(slice(None, None, len(cloud) // 100_000 + 1)).positions),
            np.empty((len(cloud), 3), np.float32),
        )
        for start in range(0, len(cloud), _BLOCK_ROWS):  # all positions as float64 would double the memory
            block = slice(start, start + _BLOCK_ROWS)
            points[block] = cloud.take(block).positions - origin
        # The stock loader goes by the columns' places. Fewer than its four are left after --fields.
        others = [name for name in cloud.fields if name not in (*AXES, LABEL)]
        rgb = others[1:4] if len(others) > 3 else others if len(others) == 3 else []
        sample: Sample = {
            "point": points,
            "feat": _columns(cloud, rgb, path) if rgb else None,
            "label": cloud.fields.get(LABEL, np.zeros(len(cloud))).astype(np.int32),
        }
        if others and others[0] not in rgb:
            sample["intensity"] = cloud[others[0]].astype(np.float32)
        if origin.any():
            sample["origin"] = tuple(origin.tolist())
        return sample


def _columns(cloud: Cloud, names: Iterable[str], path: str) -> Array:
    if missing := [name for name in names if name not in cloud.fields]:
        raise InputError(f"{path}{_NIR} was encoded without {', '.join(missing)}, which its loader returns")
    return cloud.stack(names).astype(np.float32, copy=False)


def _fingerprint(split: str, files: Iterable[Path]) -> str:
    """Changes when any file does. Unlike the time of modification, that of a change cannot be copied."""
    stats = ((str(path.absolute()), path.stat()) for path in files if path.exists())
    states = [(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
    return digest_of_text(repr((split, states)))
