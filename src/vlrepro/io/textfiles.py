"""Text files as people save them: any usual encoding, byte-order mark and line end, or gzipped."""

import codecs
import gzip
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from vlrepro.errors import UserError

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Western text has no long runs of accents, and no Ž or ‡ inside words, as Mac Roman's é and á give.
_NOT_WESTERN = re.compile(rb"[\0\x81\x8d\x8f\x90\x9d]|[\xa1-\xff]{4}|[a-z][\x83\x87-\x8e\x9f]")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_BLOCK_BYTES = 2**20


class UnknownEncoding(UserError):
    pass


def is_damaged(text: str) -> bool:
    """Undecodable bytes and half of a JSON surrogate pair both end up as lone surrogates."""
    return not text.isascii() and bool(_HALF_CHARACTER.search(text))


def printable(text: str) -> str:
    """For file names, which need not be valid in the locale's encoding."""
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    except UnicodeEncodeError:
        return _HALF_CHARACTER.sub("\ufffd", text)


def tidy(text: str) -> str:
    """With single spaces and composed accents, so that text that looks equal is equal."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _encoding(file: IO[bytes], legacy: str | None) -> str:
    head = file.read(4096)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    file.seek(0)
    valid = invalid = 0
    western = True
    for block in iter(lambda: file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES), b""):
        if not block.isascii():
            text = block.decode("utf-8", "ignore")
            valid += len(text) - len(text.encode("ascii", "ignore"))
            invalid += len(block) - len(text.encode())
            western = western and not _NOT_WESTERN.search(block)
        if valid + invalid > 1000:
            break
    if legacy and invalid:
        return legacy
    if valid >= invalid:
        return "utf-8"
    if western:
        return "cp1252"
    raise UnicodeError


def unzipped(stored: io.BufferedReader) -> Any:
    return gzip.open(stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored


def is_guessed_western(path: Path) -> bool:
    """Whether a file that `stream_lines` can read is taken for Windows-1252, which is a guess."""
    with path.open("rb") as stored:
        return _encoding(unzipped(stored), None) == "cp1252"


def stream_lines(path: Path, legacy: str | None = None, longest: int = -1) -> Iterator[str]:
    """Lines without their ends. One damaged line does not stop the rest: see `is_damaged`.

    `legacy` is the encoding to use if the file is not Unicode.
    """
    try:
        with path.open("rb") as stored:
            file = unzipped(stored)
            encoding = _encoding(file, legacy)
            file.seek(0)
            text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
            for number, line in enumerate(iter(partial(text.readline, longest), ""), start=1):
                if len(line) == longest:
                    raise UserError(
                        f"{path}, line {number}: a line may have at most {longest:,} characters. "
                        "Check that this is the right file."
                    )
                # Files joined with `cat` carry a mark at the start of each part.
                yield line.lstrip("\ufeff").rstrip("\n\x1a")
    except UnicodeError:
        raise UnknownEncoding(
            f"{path} is not text in a known encoding. Save it as UTF-8."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise UserError(f"{path} is a damaged or incomplete gzip file. Copy it again.") from None


def read_text(path: Path, legacy: str | None = None) -> str:
    """The file's text with "\\n" line ends."""
    lines = list(stream_lines(path, legacy))
    for number, line in enumerate(lines, start=1):
        if is_damaged(line):
            raise UnknownEncoding(f"{path}, line {number} mixes encodings. Save it as UTF-8.")
    return "".join(line + "\n" for line in lines)


def read_lines(path: Path, legacy: str | None = None) -> Iterator[tuple[int, str]]:
    """Line numbers and stripped content, without the blank lines."""
    for number, line in enumerate(read_text(path, legacy).split("\n"), start=1):
        if line.strip():
            yield number, line.strip()


def parse_json_line(line: str, place: str, decoder: json.JSONDecoder) -> dict[str, Any]:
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


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    decoder = json.JSONDecoder(strict=False)
    for number, line in read_lines(path):
        yield number, parse_json_line(line, f"{path}, line {number}", decoder)
