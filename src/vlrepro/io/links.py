"""Links to local files, at fixed paths that `dvc.yaml` can list as dependencies.

It cannot list `${data.source}`, since DVC refuses a dependency that is no file, such as `hf:NAME`.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from vlrepro.errors import UserError
from vlrepro.io.files import write_text
from vlrepro.io.layout import LINKS, OUTPUTS

NOTHING = "nothing"


def folder_outside(source: Path, folders: Iterable[Path]) -> Path | None:
    """Return the common parent of those `folders` that resolve to outside `source`, if any."""
    outside = [path for path in map(Path.resolve, folders) if not path.is_relative_to(source)]
    return Path(os.path.commonpath(outside)) if outside else None


def holds_outputs(folder: Path) -> bool:
    """Say whether one of the project's outputs lies inside `folder`."""
    return any((Path.cwd().resolve() / name).is_relative_to(folder) for name in OUTPUTS)


def require_outside_outputs(path: Path, written: str) -> None:
    """Refuse a path that overlaps the outputs, since DVC cannot watch it.

    `written` starts the message, and says where the user named the path.
    """
    if any(path.is_relative_to(Path.cwd().resolve() / name) for name in OUTPUTS):
        raise UserError(
            f"{written}, where a stage writes. Move your files to "
            "another folder, such as data/pictures, and name that."
        )
    if holds_outputs(path):
        raise UserError(
            f"{written}, which also holds what the stages write. "
            "Name the table, or a folder with only your files, such as data/pictures."
        )


def hashable_folder(images: Path | None, table: str, what: str = "images") -> Path | None:
    """Return the folder of a table's images, and refuse it if stages write in it."""
    if images and holds_outputs(images):
        raise UserError(
            f"The {what} of {table} lie in {images}, which also holds what the stages write, so "
            f"DVC would not see them change. Move the table and its {what} into one folder of "
            "their own, such as data/mine, and correct its path in params.yaml."
        )
    return images


def write_links(targets: Mapping[str, Path | None]) -> None:
    """Point each named link at its target, or at a placeholder file if it has none."""
    write_text(LINKS / NOTHING, "A link leads here when there is nothing local to watch.\n")
    for name, target in targets.items():
        if target and target.is_relative_to(Path.cwd().resolve()):  # so that the project can move
            target = Path(os.path.relpath(target, LINKS.resolve()))
        (LINKS / name).unlink(missing_ok=True)
        (LINKS / name).symlink_to(target or NOTHING)


def relink(name: str, target: Path) -> None:
    """Point one link at `target`, unless it leads there already."""
    if (LINKS / name).resolve() != target.resolve():
        write_links({name: target})
