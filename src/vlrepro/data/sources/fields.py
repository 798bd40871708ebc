"""Splits lines of separated values into fields.

The `csv` module lets one stray quote swallow the rows after it, or gives up on the file. Here a
quote counts only if it closes properly, and is otherwise part of the text.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from vlrepro.data.sources.names import is_image_name, looks_like_image

_INSIDE = r'(?:[^"]++|"")*+'
_STILL_INSIDE = re.compile(_INSIDE)
_QUOTED = re.compile(f'"({_INSIDE})"')
_MOST_LINES = 1000  # in one field


def unquote(field: str) -> str:
    field = field.strip()
    quoted = _QUOTED.fullmatch(field)
    return quoted[1].replace('""', '"') if quoted else field


class Records:
    """Each record's first line number and its fields, which still have their quotes and spaces."""

    def __init__(self, lines: Iterable[tuple[int, str]], separator: str) -> None:
        self._lines, self._separator = iter(lines), separator
        self._ahead: deque[tuple[int, str]] = deque()
        spaces = "" if separator == " " else " *"
        self._open = re.compile(rf'{spaces}"{_INSIDE}\Z')
        self._closed = re.compile(rf'{spaces}"({_INSIDE})"{spaces}(?={re.escape(separator)}|\Z)')

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        while line := (self._ahead.popleft() if self._ahead else next(self._lines, None)):
            number, text = line
            yield number, self._split(text) if '"' in text else text.split(self._separator)

    def _split(self, text: str) -> list[str]:
        fields, start = [], 0
        while start <= len(text):
            more = self._lines_up_to_a_quote() if self._open.match(text, start) else []
            joined = "\n".join([text, *more])
            quoted = self._closed.match(joined, start)
            if quoted and not self._swallows_a_row(quoted[1]):
                text, end = joined, quoted.end()
                for _ in more:
                    self._ahead.popleft()
            elif (end := text.find(self._separator, start)) < 0:
                end = len(text)
            fields.append(text[start:end])
            start = end + 1
        return fields

    def _lines_up_to_a_quote(self) -> list[str]:
        more: list[str] = []
        while len(more) < _MOST_LINES:
            if len(more) == len(self._ahead):
                if (line := next(self._lines, None)) is None:
                    break
                self._ahead.append(line)
            more.append(self._ahead[len(more)][1])
            if not _STILL_INSIDE.fullmatch(more[-1]):
                break
        return more

    def _swallows_a_row(self, inside: str) -> bool:
        """In an unquoted file, two captions' stray quotes can happen to pair."""
        if self._separator not in inside or "\n" not in inside:
            return False
        cells = re.split(f"[\n{re.escape(self._separator)}]", inside)
        if self._separator == "\t":
            return any(map(looks_like_image, cells))
        # A real caption of several lines may well hold a web address.
        return any(is_image_name(cell) and " " not in cell for cell in cells)
