"""A config's three sections, checked and joined: all that training and scoring start from."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

from o3d_nir.config import Keys, build, check_keys
from o3d_nir.errors import UsageError
from o3d_nir.points2pix.cache import Subjects, cached, is_cache, reopened
from o3d_nir.points2pix.checkpoints import Checkpoint
from o3d_nir.points2pix.frames import Source
from o3d_nir.points2pix.kitti import Kitti
from o3d_nir.points2pix.networks.design import Design
from o3d_nir.points2pix.networks.gan import ConditionalGAN
from o3d_nir.points2pix.procedural import Procedural
from o3d_nir.points2pix.settings import DataSettings, ModelSettings, RunSettings, Split
from o3d_nir.points2pix.sunrgbd import SunRgbd
from o3d_nir.progress import Progress, silent

SOURCES: Mapping[str, type[Source]] = {
    "KITTIObjects": Kitti,
    "SunRGBDObjects": SunRgbd,
    "ProceduralObjects": Procedural,
}


@dataclass(frozen=True)
class Experiment:
    network: ConditionalGAN
    data: DataSettings
    run: RunSettings
    ckpt_path: str | None = None
    progress: Progress = silent

    @classmethod
    def from_config(cls, sections: Mapping[str, Keys], progress: Progress = silent) -> Self:
        if (name := sections["pipeline"].get("name", RunSettings.name)) != RunSettings.name:
            raise UsageError(f"this config is for the pipeline {name}, not for Points2Pix")
        design, model = build_model(sections["model"])
        data = build(DataSettings, sections["dataset"], "dataset")
        run = build(RunSettings, sections["pipeline"], "pipeline")
        check_keys([data.name], SOURCES, "dataset ")
        return cls(ConditionalGAN(design, model.seed), data, run, model.ckpt_path, progress)

    @property
    def logs(self) -> Path:
        """Named as Open3D-ML names it."""
        return Path(self.run.main_log_dir, f"Points2Pix_{self.data.name}_torch")

    def source(self) -> Source:
        return SOURCES[self.data.name](self.data)

    def subjects(self, split: Split) -> Subjects:
        """`dataset_path` may also name a folder of the cache, which needs none of the frames."""
        if self.data.dataset_path and is_cache(folder := Path(self.data.dataset_path).expanduser()):
            return reopened(folder, self.data, split)
        return cached(self.source(), split, self.progress)

    def checkpoint(self) -> Checkpoint:
        """The one that `ckpt_path` names, or else the latest."""
        return Checkpoint.open(Path(self.ckpt_path or self.logs))


def open_folder(folder: Path, settings: DataSettings) -> Source:
    """The frames in a folder of either layout."""
    indoors = (folder / "sunrgbd_trainval").is_dir() or (folder / "depth").is_dir()
    return (SunRgbd if indoors else Kitti)(replace(settings, dataset_path=str(folder)))


def build_model(keys: Keys) -> tuple[Design, ModelSettings]:
    own = [field.name for field in fields(ModelSettings)]
    check_keys(keys, [*own, *(field.name for field in fields(Design))], "key model.")
    design = {key: value for key, value in keys.items() if key not in own}
    settings = {key: value for key, value in keys.items() if key in own}
    return build(Design, design, "model"), build(ModelSettings, settings, "model")
