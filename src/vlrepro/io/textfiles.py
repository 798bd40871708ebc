"""Text files as people save them, with any line end, and gzipped or not.

Text is Unicode by its mark or as UTF-8, or else in `data.encoding`. Nothing is guessed, since
Windows-1250, 1252 and 1254 cannot be told apart. So for a file of `data.source`, pass
`data.encoding`, also if that is None. For any other file, pass nothing.
"""

import gzip
import io
import json
import re
import unicodedata
import zlib
from codecs import iterdecode
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from vlrepro.errors import UserError

OUTSIDE_SOURCE = ""  # in place of `data.encoding`, which does not hold for such a file
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_BLOCK_BYTES = 2**20


def not_unicode(place: str, encoding: str | None = None) -> UserError:
    """Return the error for text that cannot be decoded. `encoding` is `data.encoding`."""
    if encoding == OUTSIDE_SOURCE:
        return UserError(f"{place} is not valid Unicode. Save it as UTF-8.")
    problem = f"is neither valid Unicode nor {encoding}" if encoding else "is not valid Unicode"
    return UserError(
        f"{place} {problem}. Save it as UTF-8, or name its encoding in data.encoding: probably "
        "cp1252 if a Western Excel or Notepad wrote it, or else such as cp1250 (Central "
        "European), cp1254 (Turkish), cp1251 (Cyrillic), mac_roman or gbk."
    )


def is_damaged(text: str) -> bool:
    """Return whether text has a lone surrogate: an undecodable byte, or half of a JSON pair."""
    return not text.isascii() and bool(_HALF_CHARACTER.search(text))


def printable(text: str) -> str:
    """Replace what cannot be encoded in a file's name, which need not be valid Unicode."""
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    except UnicodeEncodeError:
        return _HALF_CHARACTER.sub("\ufffd", text)


def tidy(text: str) -> str:
    """Return text with single spaces and composed accents, so that what looks equal is equal."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _is_utf8(file: IO[bytes]) -> bool:
    file.seek(0)
    try:
        deque(iterdecode(iter(partial(file.read, _BLOCK_BYTES), b""), "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return True


def _decoded_lines(
    file: IO[bytes], place: str, encoding: str | None, longest: int = -1
) -> Iterator[str]:
    codec: str = json.detect_encoding(file.read(4))  # which form of Unicode, by the first bytes
    is_declared = codec != "utf-8" or bool(encoding)
    if codec == "utf-8" and encoding and not _is_utf8(file):
        codec = encoding
    file.seek(0)
    try:
        with io.TextIOWrapper(file, codec, errors="surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, longest), ""), start=1):
                if not is_declared and is_damaged(line):
                    raise not_unicode(f"{place}, line {number}", encoding)
                if len(line) == longest:
                    raise UserError(
                        f"{place}, line {number}: a line may have at most {longest:,} characters. "
                        "Check that this is the right file."
                    )
                # Files joined with `cat` carry a mark at the start of each part.
                yield line.lstrip("\ufeff").rstrip("\n\x1a")
    except UnicodeError:
        raise not_unicode(place, encoding) from None


def decode_text(content: bytes, place: str, encoding: str | None) -> str:
    """Decode a caption file or a cell of `data.source`, as `stream_lines` does a file."""
    return "\n".join(_decoded_lines(io.BytesIO(content), place, encoding))


def unzipped(stored: io.BufferedReader) -> Any:
    """Return a file that reads the content, decompressed if it is gzipped."""
    return gzip.open(stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored


def stream_lines(
    path: Path, encoding: str | None = OUTSIDE_SOURCE, longest: int = -1
) -> Iterator[str]:
    """Read a file's lines, without their ends.

    Where a mark or `encoding` says what the file is, a damaged line does not stop the rest:
    see `is_damaged`.
    """
    try:
        with path.open("rb") as stored:
            yield from _decoded_lines(unzipped(stored), str(path), encoding, longest)
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise UserError(f"{path} is a damaged or incomplete gzip file. Copy it again.") from None


def _undamaged_lines(path: Path, encoding: str | None) -> Iterator[str]:
    for number, line in enumerate(stream_lines(path, encoding), start=1):
        if is_damaged(line):
            raise not_unicode(f"{path}, line {number}", encoding)
        yield line


def read_text(path: Path, encoding: str | None = OUTSIDE_SOURCE) -> str:
    """Read a file's text, with a line feed after each line."""
    return "".join(line + "\n" for line in _undamaged_lines(path, encoding))


def read_lines(path: Path, encoding: str | None = OUTSIDE_SOURCE) -> Iterator[tuple[int, str]]:
    """Stream line numbers and stripped content, without the blank lines."""
    for number, line in enumerate(_undamaged_lines(path, encoding), start=1):
        if line.strip():
            yield number, line.strip()


def parse_json_line(line: str, place: str, decoder: json.JSONDecoder) -> dict[str, Any]:
    """Parse a line that must hold one JSON object. `place` is for the message."""
    fix = 'Each line must be one JSON object, such as {"key": "value"}.'
    try:
        row = decoder.decode(line)
    except json.JSONDecodeError as error:
        raise UserError(f"{place}, column {error.colno}: {error.msg}. {fix}") from None
    except RecursionError:
        raise UserError(f"{place}: this is nested too deeply. {fix}") from None
    if not isinstance(row, dict):
        raise UserError(f"{place}: this is not an object. {fix}")
    return row


def read_json_lines(
    path: Path, encoding: str | None = OUTSIDE_SOURCE
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line numbers and objects of plain JSON Lines. See `data.records` for tables."""
    decoder = json.JSONDecoder(strict=False)
    for number, line in read_lines(path, encoding):
        yield number, parse_json_line(line, f"{path}, line {number}", decoder)
