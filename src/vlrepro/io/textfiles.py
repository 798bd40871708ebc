"""Text files as people save them: any usual encoding, byte-order mark and line end, or gzipped."""

import gzip
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from vlrepro.errors import UserError, say

WESTERN = "Windows-1252"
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
    if (marked := json.detect_encoding(file.read(4))) != "utf-8":
        return marked
    file.seek(0)
    blocks = iter(lambda: file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES), b"")
    sample = next(filterfalse(bytes.isascii, blocks), b"")
    # The library would take "a×b" for Western text, and refuse UTF-8 for one damaged byte.
    words = list(filterfalse(str.isascii, sample.decode("utf-8", "surrogateescape").split()))
    if sum(map(is_damaged, words)) <= (0 if legacy else len(words) / 2):
        return "utf-8"
    if legacy or from_bytes(sample, cp_isolation=["cp1252"]):
        return legacy or WESTERN
    raise UnicodeError


def decode_text(content: bytes, legacy: str | None) -> tuple[str, str]:
    """The text and its encoding. Raises `UnicodeError` if that is unknown."""
    encoding = _encoding(io.BytesIO(content), legacy)
    text = io.TextIOWrapper(io.BytesIO(content), encoding, errors="surrogateescape").read()
    return text.replace("\ufeff", "").rstrip("\x1a"), encoding


def unzipped(stored: io.BufferedReader) -> Any:
    return gzip.open(stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as stored:
            yield unzipped(stored)
    except UnicodeError:
        raise UnknownEncoding(
            f"{path} is not text in a known encoding. Save it as UTF-8."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise UserError(f"{path} is a damaged or incomplete gzip file. Copy it again.") from None


def encoding_of(path: Path, legacy: str | None) -> str:
    with _opened(path) as file:
        return _encoding(file, legacy)


def stream_lines(path: Path, legacy: str | None = None, longest: int = -1) -> Iterator[str]:
    """Lines without their ends. One damaged line does not stop the rest: see `is_damaged`.

    `legacy` is the encoding to use if the file is not Unicode.
    """
    with _opened(path) as file:
        if (encoding := _encoding(file, legacy)) == WESTERN and not legacy:
            say(f"Warning: {path} is read as {WESTERN}. If that garbles it, save it as UTF-8.")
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
