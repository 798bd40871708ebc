"""Clips that are labelled by the names of their folders or files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from vlrepro.errors import UserError
from vlrepro.families.sign.videos import is_video

_TABLES = ".jsonl", ".json", ".csv", ".tsv", ".txt", ".xlsx"
_NOTES = "readme", "licen", "citation"
_LAY_OUT = "Lay clips out as SIGN/CLIP or SIGN/SIGNER/CLIP, or list them in train.jsonl."


def _files_under(folder: Path) -> Iterator[Path]:
    for root, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(root, name) for name in names if not name.startswith("."))


def clips_under(folder: Path) -> list[Path]:
    files = _files_under(folder)
    return sorted(p for p in files if is_video(p) or p.suffix.lower() in (".npy", ".npz"))


def labels_of(path: Path, folder: Path) -> tuple[str, str | None]:
    """The sign and signer of SIGN/CLIP or SIGN/SIGNER/CLIP, or else of a name like SIGN_001."""
    *above, _ = path.relative_to(folder).parts
    if len(above) > 2:
        raise UserError(f"{path} lies too deep. {_LAY_OUT}")
    if above:
        return above[0], next(iter(above[1:]), None)
    if not (sign := re.sub(r"[\W_]*\d+\W*$", "", path.stem)) or re.search(r"\d", sign):
        raise UserError(f"{path} names no sign, as hello_001{path.suffix} would. {_LAY_OUT}")
    return sign, None


def require_clear(folder: Path, splits: Mapping[str, Path], clips: Sequence[Path]) -> None:
    """Refuses a layout in which the names are probably not the labels."""
    for path in sorted(_files_under(folder)):
        is_table = path.suffix.lower() in _TABLES and not path.name.lower().startswith(_NOTES)
        if is_table and path.parent in (folder, *splits.values()):
            raise UserError(
                f"{path} would not be read. Write the training clips' labels in "
                f"{folder / 'train.jsonl'} or, if folders name the signs, move it away."
            )
    if stray := [path for path in clips if not {*splits.values()} & {*path.parents}]:
        raise UserError(
            f"{stray[0]} lies in no split's folder. Move it into one, or away. If "
            f"{splits['train'].name} is a sign, move all signs into a new folder named train."
        )
    train = splits["train"]
    signs = {labels_of(path, train)[0] for path in clips if train in path.parents}
    if len(signs) == 1:
        raise UserError(
            f"{train} has clips of only one sign, {min(signs)!r}. If that is a folder around the "
            f"signs, name it as the source. {_LAY_OUT}"
        )
