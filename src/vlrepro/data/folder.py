"""A local folder of images, captioned by `.txt` files beside them or by `metadata.jsonl`."""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from vlrepro.data.source import Rejected, SourceRow
from vlrepro.errors import UserError
from vlrepro.textfiles import read_json_lines, read_lines

# With some that cannot be decoded, so that they are reported and not passed over.
_IMAGE_NAME = re.compile(r".*\.(avif|bmp|gif|hei[cf]|jfif|jp2|jpe?g|jxl|png|svg|tiff?|webp)", re.I)
_SPLIT_FOLDERS = {"train": "train", "test": "test"} | dict.fromkeys(
    ["valid", "validation", "val", "dev"], "valid"
)
_TABLE = "metadata.jsonl"


def folder_rows(root: Path) -> list[SourceRow]:
    files = {_key(path): path for path in _walk(root, frozenset())}
    rows, listed = [], set()
    for table in (path for path in files.values() if path.name == _TABLE):
        for number, name, captions in _read_table(table):
            image = table.parent / name.replace("\\", "/")
            image = files.get(_key(image), image)
            listed.add(image)
            place = f"{table.relative_to(root).as_posix()}, line {number}"
            rows.append(SourceRow(place, captions, partial(_read, image), _split(image, root)))
    for image in files.values():
        if _IMAGE_NAME.fullmatch(image.name) and image not in listed:
            beside = (_key(image.with_suffix(suffix)) for suffix in (".txt", ".TXT"))
            text = next((files[key] for key in beside if key in files), None)
            captions = tuple(line for _, line in read_lines(text)) if text else ()
            place = image.relative_to(root).as_posix()
            rows.append(SourceRow(place, captions, partial(_read, image), _split(image, root)))
    return rows


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Files in name order, through links, without hidden files and macOS litter."""
    if folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        yield from _walk(path, above | {folder.resolve()}) if path.is_dir() else [path]


def _key(path: Path) -> str:
    """macOS decomposes the accents in file names, and text editors do not."""
    return unicodedata.normalize("NFC", str(path))


def _split(image: Path, root: Path) -> str | None:
    if not image.is_relative_to(root):
        return None
    return _SPLIT_FOLDERS.get(image.relative_to(root).parts[0].lower())


def _read(image: Path) -> bytes:
    try:
        return image.read_bytes()
    except FileNotFoundError:
        raise Rejected("missing image") from None
    except OSError:
        raise Rejected("unreadable image") from None


def _read_table(table: Path) -> Iterator[tuple[int, str, tuple[str, ...]]]:
    for number, row in read_json_lines(table):
        name, caption = row.get("file_name"), row.get("caption", row.get("text", {}))
        captions = [] if caption is None else caption if isinstance(caption, list) else [caption]
        if not (name and isinstance(name, str) and all(isinstance(c, str) for c in captions)):
            raise UserError(
                f'{table}, line {number}: a row needs "file_name" and "caption" as text, '
                'such as {"file_name": "cat.png", "caption": "a cat"}.'
            )
        yield number, name, tuple(text.strip() for text in captions if text.strip())
