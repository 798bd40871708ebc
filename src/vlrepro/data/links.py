"""Links to a local source, at fixed paths that `dvc.yaml` can list as dependencies.

It cannot list `${data.source}`, since DVC refuses a dependency that is no file, such as `hf:NAME`.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from vlrepro.data.rows import Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.hub import PREFIX
from vlrepro.data.sources.ownsplits import split_lists
from vlrepro.data.sources.recognise import local_path
from vlrepro.errors import UserError, say
from vlrepro.files import write_text
from vlrepro.stages import OUTPUTS

_NOTHING = "nothing"


def _image_folders(source: Source) -> Iterator[Path]:
    for row in source.rows():
        if isinstance(row.image, Path):
            yield row.image.parent
        elif isinstance(row.image, bytes):
            return  # such a source holds all its images, and is slow to go through


def _images_outside(path: Path, data: DataSettings, opened: Callable[[], Source]) -> Path | None:
    if data.image_folder:
        return Path(data.image_folder).expanduser().resolve()
    return folder_outside(path, set(_image_folders(opened())))


def folder_outside(source: Path, folders: Iterable[Path]) -> Path | None:
    """The smallest that holds those of `folders` that lie outside `source`, or behind a link."""
    outside = [own for own in map(Path.resolve, folders) if not own.is_relative_to(source)]
    return Path(os.path.commonpath(outside)) if outside else None


def _holds_outputs(folder: Path) -> bool:
    return any((Path.cwd().resolve() / name).is_relative_to(folder) for name in OUTPUTS)


def require_apart(path: Path, written: str) -> None:
    """DVC cannot watch `path` if stages write in it. `written` says where the user named it."""
    if any(path.is_relative_to(Path.cwd().resolve() / name) for name in OUTPUTS):
        raise UserError(
            f"{written}, where a stage writes. Move your files to "
            "another folder, such as data/pictures, and name that."
        )
    if _holds_outputs(path):
        raise UserError(
            f"{written}, which also holds what the stages write. "
            "Name the table, or a folder with only your files, such as data/pictures."
        )


def watchable(images: Path | None, table: str, what: str = "images") -> Path | None:
    """The folder of a table's images, unless stages write in it."""
    if images and _holds_outputs(images):
        say(
            f"Warning: DVC watches {table} but not its {what}, because their folder, "
            f"{images}, also holds this project's outputs. Give them a folder of their own."
        )
        return None
    return images


def write_links(folder: Path, targets: Mapping[str, Path | None]) -> None:
    write_text(folder / _NOTHING, "A link leads here when there is nothing local to watch.\n")
    for name, target in targets.items():
        if target and target.is_relative_to(Path.cwd().resolve()):  # so that the project can move
            target = Path(os.path.relpath(target, folder.resolve()))
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(target or _NOTHING)


def link_source(data: DataSettings, opened: Callable[[], Source], folder: Path) -> None:
    if source := local_path(data.source):
        require_apart(source, f"params.yaml: data.source is {data.source}")
    images = None
    if source and not data.source.startswith(PREFIX):
        has_lists = source.is_file() and any(split_lists(source.parent, source.parent))
        if has_lists and not _holds_outputs(source.parent):
            source = source.parent
        images = _images_outside(source, data, opened)
    write_links(folder, {"source": source, "images": watchable(images, data.source)})
