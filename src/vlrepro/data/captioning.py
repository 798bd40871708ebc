"""Writes a table of captions for a folder of pictures. A second run goes on where one stopped."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from PIL import Image

from vlrepro.data.images import decode, read_image_file
from vlrepro.data.records import NoTable
from vlrepro.data.rows import LABELLED_BY, WITHOUT_CAPTIONS, Rejected, Row
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.archives import archives_in
from vlrepro.data.sources.recognise import open_source
from vlrepro.errors import UserError, say, some_of
from vlrepro.io.progress import in_batches
from vlrepro.io.textfiles import read_json_lines
from vlrepro.io.transactions import AddRows, adding_rows

_ENOUGH_SIDE = 1024


class Describer(Protocol):
    label: str

    def __call__(self, image: Image.Image) -> str: ...


def _finished(table: Path) -> dict[str, object]:
    """Map each file that the table has already to the model that captioned it, if any."""
    rows = [row for _, row in read_json_lines(table)]
    if not all({"file_name", LABELLED_BY} <= row.keys() for row in rows):
        raise UserError(f"{table} exists, and `caption` did not write it. Give --out a new name.")
    return {str(row["file_name"]): row[LABELLED_BY] for row in rows}


def _pictures(data: DataSettings) -> dict[Path, Row]:
    """Find the folder's images, each with its split and the captions that it has already."""
    named = open_source(replace(data, captions="file_name", caption_column=None))
    written: dict[object, list[Row]] = defaultdict(list)
    try:
        for row in open_source(data).rows():
            written[row.name if isinstance(row.image, Rejected) else row.image].append(row)
    except NoTable as refusal:
        say(str(refusal).removesuffix(WITHOUT_CAPTIONS).strip())
    pictures = {}
    for row in named.rows():
        if isinstance(row.image, Path):
            own = written[row.image] or written[row.name]
            captions = tuple(text for each in own for text in each.captions if text.strip())
            by = next((each.labelled_by for each in own if each.labelled_by), "")
            split = next((each.split for each in own if each.split), row.split)
            pictures[row.image] = replace(row, captions=captions, labelled_by=by, split=split)
    return pictures


def _described(path: Path, row: Row, describer: Describer, data: DataSettings) -> Row:
    try:
        image = decode(read_image_file(path), data.background_rgb, _ENOUGH_SIDE)
        if caption := describer(image):
            return replace(row, captions=(caption,), labelled_by=describer.label)
        raise Rejected("the model said nothing")
    except Rejected as reason:
        say(f"Warning: {row.name!r} gets no caption: {reason}.")
        return row


def write_captions(data: DataSettings, table: Path, load: Callable[[], Describer]) -> None:
    """Add the images that `table` lacks. `load` is called only if one needs a caption."""
    folder, table = Path(data.source).expanduser().resolve(), table.resolve()
    if not folder.is_dir() or archives_in(folder, data):
        raise UserError(f"{data.source} is not a folder of pictures. Unpack them into one first.")
    if table.is_relative_to(folder):
        own = "/" + glob.escape(table.relative_to(folder).as_posix())
        data = replace(data, exclude=(*data.exclude, own))
    with adding_rows(table, LABELLED_BY) as add_rows:
        _add_missing(data, table, load, add_rows)


def _add_missing(
    data: DataSettings, table: Path, load: Callable[[], Describer], add_rows: AddRows
) -> None:
    finished = _finished(table)
    if not (pictures := _pictures(data)):
        raise UserError(f"{data.source} has no picture files. Name the folder that holds them.")
    names = {path: Path(os.path.relpath(path, table.parent)).as_posix() for path in pictures}
    left = [path for path in pictures if names[path] not in finished]
    kept = sum(bool(pictures[path].captions) for path in left)
    say(
        f"{len(pictures)} pictures: {len(pictures) - len(left)} are in the table, {kept} keep "
        f"their captions, and {len(left) - kept} need one."
    )
    if newer := [p for p, row in pictures.items() if finished.get(names[p]) and row.captions]:
        say(
            f"Warning: {some_of([names[path] for path in newer], 3)} now have captions of their "
            f"own. To use those, delete their lines from {table} and run this again."
        )
    describer = load() if len(left) > kept else None
    for (path,) in in_batches(left, 1, "Captioning"):
        row = pictures[path]
        if describer and not row.captions:
            row = _described(path, row, describer, data)
        about = {LABELLED_BY: row.labelled_by or None, "split": row.split}
        add_rows({"file_name": names[path], "caption": text, **about} for text in row.captions)
