"""A folder into an archive, which is the same tree with each cloud `name` as `name.nir`, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from o3d_nir import formats
from o3d_nir.batch import manifest, status
from o3d_nir.batch.archive import Archive
from o3d_nir.batch.companions import find_companions
from o3d_nir.batch.one_grid import encode_member, with_grid_of_files
from o3d_nir.batch.runner import FolderRun, FolderSummary, Item, Unreadable
from o3d_nir.batch.survey import Tree, is_cloud, is_huge_file, is_mesh
from o3d_nir.bitstream.container import Loss
from o3d_nir.cloud import AXES
from o3d_nir.decoder.files import decode_path, restored_name
from o3d_nir.decoder.opening import open_stream
from o3d_nir.decoder.request import Request
from o3d_nir.encoder.files import open_input
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.summary import DISTORTIONS
from o3d_nir.errors import InputError, NirError, UsageError
from o3d_nir.files import PathLike
from o3d_nir.formats.columns import LABEL
from o3d_nir.machine import cache_folder
from o3d_nir.progress import Progress
from o3d_nir.workers import Workers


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
    tree, book = Tree.of(root, archive), manifest.Manifest(archive / manifest.NAME)
    if manifest.NAME in tree.files:
        raise InputError(f"{source} is an archive already; decode it first")
    chosen = {name for name in tree.files if not any(map(PurePosixPath(name).match, filter(None, how.copy)))}
    found = [name for name in tree.files if is_cloud(root / name)]
    clouds = [name for name in found if name in chosen]
    meshes = set() if how.points_only else {name for name in clouds if is_mesh(root / name)}
    clouds = [name for name in clouds if name not in meshes]
    followed, companions = (
        (set(), set()) if how.options.is_exact else find_companions(root, tree.files, found)
    )
    followed.intersection_update(clouds)
    # Labels travel in their scan's stream, where they follow its rows through any loss.
    files, sides = {root / name for name in chosen}, {name: formats.side_file(root / name) for name in clouds}
    followed |= {
        name for name, side in sides.items() if side and side not in files and side.is_relative_to(root)
    }
    options = _on_one_grid(how, [root / name for name in sorted(set(clouds) - followed - companions)], book)
    shared_grid = options.grid_size if how.options.needs_grid else None
    exact = replace(
        options.keeping_rows(), max_error=None, field_error=None, fields=None, geometry_only=False
    )
    special = dict.fromkeys(followed, options.keeping_rows()) | dict.fromkeys(companions, exact)
    items = []
    for name, side in sides.items():
        own, path = special.get(name, options), root / name
        own = own if formats.may_lack_names(path) else replace(own, columns=None)
        paths = (path, side) if side and side in files else (path,)
        convert = partial(_encode_file, own, how.points_only, own.grid_size and shared_grid, len(paths) > 1)
        settings = manifest.digest_of_settings([own, how.points_only])
        items.append(Item(name, f"{name}.nir", paths, convert, settings, is_huge_file(path), falls_back=True))
    carried = {path for item in items for path in item.paths}
    items += [Item(name, name, (root / name,)) for name in tree.files if root / name not in carried]

    def guard(item: Item) -> None:
        if item.convert and not how.force and (record := book.records.get(item.name)):
            _refuse_loss(archive, record, special.get(item.name, options), how.points_only)
            _refuse_lost_labels(archive / item.output, item.paths[0], options)

    batch = FolderRun(root, archive, book, how.force, shared_grid, guard)
    summary = batch.run(
        tree, items, "encoding", progress, pool, partial(status.record, root, archive, tree, items, book)
    )
    status.protect_journal(book)
    notes = [f"All clouds were put on a grid of {shared_grid:g}."] if shared_grid else []
    if meshes:
        notes.append(f"Files that hold more than points are copied: {len(meshes):,}, such as {min(meshes)}.")
    if followed and not options.keeps_order:
        notes.append(
            f"Rows that other files follow are kept, in order: in {len(followed):,} clouds, "
            f"such as {min(followed)}."
        )
    return replace(summary, notes=(*notes, *options.notes, *summary.notes))


def decode_folder(
    source: PathLike, target: PathLike, request: Request, force: bool, progress: Progress, pool: Workers
) -> FolderSummary:
    folder, root = _roots(source, target)
    archive = Archive.open(folder, root)
    convert, settings, streams = (
        partial(_decode_file, request),
        manifest.digest_of_settings(request),
        set(archive.streams),
    )
    items, notes = [], []
    for name in archive.files:
        item = Item(name, name, (folder / name,), digest=archive.digests.get(name, ""))
        if name in streams:
            output, huge = _glance(folder / name, request)
            if name.lower().endswith(".copc.laz.nir") and not output.lower().endswith(".copc.laz"):
                notes.append(f"{name} is not COPC any more, so it became {output}.")
            item = replace(
                item,
                output=str(PurePosixPath(name).with_name(output)),
                convert=convert,
                settings=settings,
                huge=huge,
            )
        items.append(item)
    # The restored tree must equal the original, so its journal lives elsewhere.
    cache = cache_folder()
    book = manifest.Manifest(cache and cache / "journals" / manifest.digest_of_text(str(root.resolve())))
    summary = FolderRun(folder, root, book, force).run(
        archive.tree, items, "decoding", progress, pool, lambda: None
    )
    status.restore(archive, root, book)
    if not archive.has_journal:
        notes.append(f"{source} has no {manifest.NAME}, so nothing tells whether it is whole.")
    return replace(
        summary, failures=tuple(sorted((*summary.failures, *archive.gaps()))), notes=(*notes, *summary.notes)
    )


def _refuse_loss(archive: Path, record: manifest.ManifestEntry, options: Options, points_only: bool) -> None:
    """What is exact in an archive may be the only copy that is left."""
    for path in (archive / name for name in record.outputs if not options.is_exact or points_only):
        if record.is_copy:
            was_asked = not record.settings and not options.is_exact and is_cloud(path)
            is_exact = path.exists() and (was_asked or (points_only and is_mesh(path)))
        else:
            try:
                with open_stream(path) as index:
                    losses, names = index.header.losses, set(index.header.dtypes)
            except NirError:
                continue
            distorts = options.moves_points or options.lossy_color or options.max_error
            selects = options.geometry_only or options.fields is not None
            drops = selects and not names <= {*AXES, *(options.fields or ())}
            reorders = options.any_order and Loss.ROW_ORDER not in losses
            rounds = options.moves_values and Loss.VALUES not in losses
            is_exact = not losses or bool(
                (distorts or drops or reorders or rounds) and not losses & DISTORTIONS
            )
        if is_exact:
            raise InputError(f"{path} is exact, and these options may lose more; pass --force to replace it")


def _refuse_lost_labels(stream: Path, scan: Path, options: Options) -> None:
    """A removed label file keeps its output, as any input does."""
    try:
        with open_stream(stream) as index:
            if LABEL not in index.header.dtypes:
                return
        columns = options.columns if formats.may_lack_names(scan) else None
        table = formats.open_table(scan, keeps_rest=True, columns=columns)
    except NirError:
        return
    if LABEL not in table.head.fields:
        raise InputError(f"{stream} holds labels that {scan} no longer has; pass --force to replace it")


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


def _on_one_grid(how: Archiving, paths: Sequence[Path], book: manifest.Manifest) -> Options:
    """An archive keeps its grid, so that a new file does not outdate the others."""
    earlier = [record.grid_size for record in book.records.values() if record.grid_size]
    if how.options.needs_grid and earlier:
        return replace(how.options, grid_size=earlier[-1])
    return with_grid_of_files(how.options, paths, how.points_only)


def _encode_file(
    options: Options,
    points_only: bool,
    shared_grid: float | None,
    labels: bool,
    source: Path,
    target: Path,
    progress: Progress,
    pool: Workers,
) -> list[str]:
    try:
        with open_input(source, options, points_only, labels=labels) as given:
            # A folder's clouds need not all have the same fields.
            absent = options.unmatched_errors(given.table.head.fields)
            errors = {key: bound for key, bound in (options.field_error or {}).items() if key not in absent}
            options = replace(options, field_error=errors)
            summary = encode_member(given, target, options, bool(shared_grid), progress, pool, source=source)
    except InputError as error:
        raise (Unreadable(error) if str(error).startswith("cannot read") else error) from None
    notes = [f"no field matches {pattern}." for pattern in absent]
    if given.files and not summary.sha256:
        notes.append("every row and record comes back, but the bytes differ.")
    return notes


def _decode_file(
    request: Request, source: Path, target: Path, progress: Progress, pool: Workers
) -> list[str]:
    return [note for note in decode_path(source, target, request, progress, pool).notes if request.is_whole]


def _glance(stream: Path, request: Request) -> tuple[str, bool]:
    """The name of the file that a stream becomes, and whether it has several tiles."""
    try:
        with open_stream(stream) as index:
            return restored_name(stream.name, index, request), len(index.tiles) > 1
    except NirError:
        return stream.stem, False  # its task will say what is wrong
