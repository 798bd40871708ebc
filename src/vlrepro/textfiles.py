"""Text files as people save them: any usual encoding, byte-order mark and line end."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _encodings(content: bytes) -> list[str]:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return [encoding]
    if b"\0" in content:
        return ["utf-16-le" if content[1::2].count(0) > content[::2].count(0) else "utf-16-be"]
    # One valid multi-byte character makes the rest a damaged UTF-8 file, not a Windows one.
    if content.decode("utf-8", "ignore").isascii():
        return ["utf-8", "cp1252"]
    return ["utf-8"]


def read_text(path: Path) -> str:
    """The file's text with "\\n" line ends."""
    content = path.read_bytes()
    for encoding in _encodings(content):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            # Files joined with `cat` carry a mark at the start of each part.
            return re.sub(r"(?m)^\ufeff+", "", re.sub(r"\r*\n|\r", "\n", text)).rstrip("\x1a")
    raise UserError(f"{path} is not text in a known encoding. Save it as UTF-8.")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Line numbers and stripped content, without the blank lines."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            yield number, line.strip()


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        fix = 'Each line must be one JSON object, such as {"key": "value"}.'
        try:
            row = json.loads(line, strict=False)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {number}, column {error.colno}: {error.msg}. {fix}"
            ) from None
        if not isinstance(row, dict):
            raise UserError(f"{path}, line {number}: this is not an object. {fix}")
        yield number, row
