"""`data.exclude` and `data.captions`, which hold for every kind of source."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from vlrepro.data.rows import EXCLUDED, Rejected, Row, Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.names import comparable, is_url, split_named
from vlrepro.errors import UserError
from vlrepro.io.redaction import redact_urls

_NO_CLASS = re.compile("(image|img|picture|photo)s?|data", re.I)


def exclusion(patterns: Sequence[str]) -> Callable[[str], bool]:
    """As in a `.gitignore`, but in any case of letters."""
    try:
        spec = GitIgnoreSpec.from_lines(comparable(p).removeprefix("./") for p in patterns)
    except ValueError as error:
        raise UserError(f"params.yaml: data.exclude: {error}. Write it as in .gitignore.") from None
    return lambda name: bool(patterns) and spec.match_file(comparable(name))


def class_folder(name: str) -> str | None:
    """`cats` in `train/cats/images/tom.jpg`."""
    folders = [part for part in PurePosixPath(name).parent.parts if part.strip("./")]
    if split := next(filter(split_named, folders), None):
        folders.remove(split)
    return next((part for part in reversed(folders) if not _NO_CLASS.fullmatch(part)), None)


def _caption_from_name(name: str, kind: str, top: str) -> str:
    if is_url(name):  # its password and its signature are no caption
        name = re.sub(r"\A.*?://[^/]*|[?#].*", "", redact_urls(name))
    if kind == "file_name":  # a file manager numbers equal names: cat (2).png
        text = re.sub(r"\s*\(\d+\)\Z", "", PurePosixPath(name).stem)
    else:  # kohya's trainers put a count of repeats first: 10_cat
        text = re.sub(r"\A\d+_", "", class_folder(name) or top)
    return text.replace("_", " ")


def with_choices(source: Source, data: DataSettings, top: str, files: Iterable[str] = ()) -> Source:
    """`top` is the name of the source's own folder, and `files` are those in it."""
    is_excluded, reading, files = exclusion(data.exclude), list(source.reading), list(files)
    for pattern in [] if source.remote else data.exclude:
        names = chain(files, (row.name for row in source.rows()))
        if not any(map(exclusion([pattern.removeprefix("!")]), names)):
            reading.append(f"Warning: {pattern!r} in data.exclude matches nothing.")
    if data.captions != "auto":
        reading.append(f"Each picture's caption is its {data.captions.replace('_', ' ')}.")

    def rows() -> Iterator[Row]:
        for row in source.rows():
            if is_excluded(row.name):
                row = replace(row, image=Rejected(EXCLUDED), notes=())
            elif data.captions != "auto":
                row = replace(row, captions=(_caption_from_name(row.name, data.captions, top),))
                if "\ufffd" in row.captions[0]:
                    row = replace(row, image=Rejected("name that is not UTF-8"))
            yield row

    return replace(source, reading=reading, rows=rows)
