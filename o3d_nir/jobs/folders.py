"""A folder into an archive, which is the same tree with each cloud `name` as `name.nir`, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from o3d_nir import formats
from o3d_nir.bitstream.container import Header
from o3d_nir.bitstream.index import open_index
from o3d_nir.bitstream.request import Request
from o3d_nir.encoder.options import Options
from o3d_nir.errors import InputError, NirError, UsageError
from o3d_nir.files import PathLike, atomic_output, is_nir
from o3d_nir.formats.columns import LABEL
from o3d_nir.formats.text_layout import TextNotes
from o3d_nir.jobs import journal
from o3d_nir.jobs.batch import Batch, FolderSummary, Item
from o3d_nir.jobs.decoding import decode_path
from o3d_nir.jobs.encoding import encode_into
from o3d_nir.jobs.one_grid import check_grid_of_table, needs_grid, with_grid_of_files
from o3d_nir.jobs.survey import WORK, Tree, is_cloud, is_huge_file, is_mesh
from o3d_nir.jobs.workers import Workers
from o3d_nir.machine import cache_folder
from o3d_nir.progress import Progress


@dataclass(frozen=True)
class Archiving:
    """How to encode a folder. Files that match a pattern of `copy` are copied, whatever they are."""

    options: Options
    points_only: bool = False
    copy: Sequence[str] = ()
    force: bool = False


def encode_folder(
    source: PathLike, target: PathLike, how: Archiving, progress: Progress, pool: Workers
) -> FolderSummary:
    root, archive = _roots(source, target)
    tree, book = Tree.of(root, archive), journal.Journal(archive / journal.NAME)
    if journal.NAME in tree.files:
        raise InputError(f"{source} is an archive already; decode it first")
    chosen = [name for name in tree.files if not any(map(PurePosixPath(name).match, filter(None, how.copy)))]
    clouds = [name for name in chosen if is_cloud(root / name)]
    meshes = set() if how.points_only else {name for name in clouds if is_mesh(root / name)}
    clouds = [name for name in clouds if name not in meshes]
    options = _on_one_grid(how, [root / name for name in clouds], book)
    shared_grid = options.grid_size if needs_grid(how.options) else None
    settings = journal.digest_of_settings([options, how.points_only])

    # Labels travel in their scan's stream, where they follow its rows through any loss.
    files, items = {root / name for name in chosen}, []
    for name in clouds:
        path, side = root / name, formats.side_file(root / name)
        paths = (path, side) if side and side in files else (path,)
        convert = partial(
            _encode_file, options, how.points_only, shared_grid, bool(side) and side not in files
        )
        items.append(Item(name, f"{name}.nir", paths, convert, settings, is_huge_file(path)))
    carried = {path for item in items for path in item.paths}
    items += [Item(name, name, (root / name,)) for name in tree.files if root / name not in carried]
    summary = Batch(root, archive, book, how.force, shared_grid).run(tree, items, "encoding", progress, pool)
    notes = [f"All clouds were put on a grid of {shared_grid:g}."] if shared_grid else []
    notes += options.notes
    if meshes:
        notes.append(f"Files that hold more than points are copied: {len(meshes):,}, such as {min(meshes)}.")
    return replace(summary, notes=tuple(notes))


def decode_folder(
    source: PathLike, target: PathLike, request: Request, force: bool, progress: Progress, pool: Workers
) -> FolderSummary:
    archive, root = _roots(source, target)
    tree = Tree.of(archive, root)
    copies = {
        name
        for name, record in journal.Journal(archive / journal.NAME).records.items()
        if not record.settings
    }
    convert, settings = partial(_decode_file, request), journal.digest_of_settings(request)
    items = []
    for name in tree.files:
        path = PurePosixPath(name)
        if is_nir(name) and name not in copies and not path.name.startswith("."):
            suffix, huge = _glance(archive / name)
            known = PurePosixPath(path.stem).suffix.lower() in formats.SUFFIXES
            output = path.with_suffix("" if known else suffix)
            items.append(Item(name, str(output), (archive / name,), convert, settings, huge))
        elif name != journal.NAME:
            items.append(Item(name, name, (archive / name,)))
    # The restored tree must equal the original, so its journal lives elsewhere.
    cache = cache_folder()
    book = journal.Journal(cache and cache / "journals" / journal.digest_of_text(str(root.resolve())))
    summary = Batch(archive, root, book, force).run(tree, items, "decoding", progress, pool)
    unfinished = f"The run that encodes {source} has not finished, so files may be missing."
    return replace(summary, notes=(unfinished,) if (archive / WORK).exists() else ())


def _roots(source: PathLike, target: PathLike) -> tuple[Path, Path]:
    """As absolute paths, which mean the same to every worker."""
    first, second = Path(source).resolve(), Path(target).resolve()
    if not first.is_dir():
        raise InputError(f"cannot read {source}: there is no such folder")
    if first.is_relative_to(second) or second.is_relative_to(first):
        raise UsageError(f"the folders {source} and {target} overlap; name one outside the other")
    if second.exists() and not second.is_dir():
        raise InputError(f"cannot write {target}: it is a file; a folder becomes a folder")
    return first, second


def _on_one_grid(how: Archiving, paths: Sequence[Path], book: journal.Journal) -> Options:
    """An archive keeps its grid, so that a new file does not outdate the others."""
    earlier = [record.grid_size for record in book.records.values() if record.grid_size]
    if needs_grid(how.options) and earlier:
        return replace(how.options, grid_size=earlier[-1])
    return with_grid_of_files(how.options, paths, how.points_only)


def _encode_file(
    options: Options,
    points_only: bool,
    shared_grid: float | None,
    foreign_labels: bool,
    source: Path,
    target: Path,
    progress: Progress,
    pool: Workers,
) -> None:
    table = formats.open_table(source, points_only=points_only)
    if foreign_labels:  # their file is outside the folder, or is to be copied
        names = table.head.fields if options.fields is None else options.fields
        options = (
            options if options.geometry_only else replace(options, fields=[n for n in names if n != LABEL])
        )
    if shared_grid:
        check_grid_of_table(table, shared_grid)
    with atomic_output(target) as file:
        encode_into(file, table, options, progress, pool, scratch=target.parent, measure=False)


def _decode_file(request: Request, source: Path, target: Path, progress: Progress, pool: Workers) -> None:
    decode_path(source, target, request, progress, pool)


def _glance(stream: Path) -> tuple[str, bool]:
    """The suffix of the file that a stream was made from, and whether it has several tiles."""
    try:
        with open_index(stream) as index:
            return _suffix_of(index.header), len(index.tiles) > 1
    except NirError:
        return ".ply", False  # its task will say what is wrong


def _suffix_of(header: Header) -> str:
    text = TextNotes.unpack(header.source).suffix
    suffixes = {
        "kitti": ".pcd.bin" if "ring" in header.dtypes else ".bin",
        "text": text if text in formats.SUFFIXES else ".txt",
        **{name: f".{name}" for name in ("las", "pcd", "npy")},
    }
    return suffixes.get(header.source.format, ".ply")
