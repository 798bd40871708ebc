"""Captioned images in CSV, TSV and their kin.

Such a table may have no header and no quoting, as Flickr's token files and Conceptual Captions,
so its layout is also told from the fields that name images.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, islice

from vlrepro.data.records import (
    SEPARATORS,
    FieldSplitter,
    NoTable,
    NumberedLines,
    describe_title,
    separator_hint,
    unquote,
)
from vlrepro.data.rows import MOST_CAPTION_CHARACTERS, Rejected, Row, Source
from vlrepro.data.sources.columns import Columns, is_header
from vlrepro.data.sources.paths import is_image_name, is_url, looks_like_image
from vlrepro.data.sources.tables import SAMPLE_ROWS, Table, TableFile


def read_delimited(table: TableFile) -> Source:
    """Read a table of separated values, with or without a header."""
    reader = _Reader(table)
    layout = reader.layout
    separator = SEPARATORS.get(layout.separator, repr(layout.separator))
    start = "its header" if layout.header else "no header and its first row"
    reading = f"Separated by {separator}, with {start} in line {layout.first_line}"
    sentences = [f"{reading}: {reader.columns}."]
    if title := describe_title(text for _, text in islice(table.lines(), layout.first_line - 1)):
        sentences.append(title)
    return Source(sentences, reader.rows)


def _splitter(lines: NumberedLines, separator: str) -> FieldSplitter:
    def swallows_a_row(quoted: str) -> bool:
        """Return whether a quoted text of several lines holds a field that names an image."""
        if separator not in quoted:
            return False
        cells = re.split(f"[\n{re.escape(separator)}]", quoted)
        if separator == "\t":
            return any(map(looks_like_image, cells))
        # A real caption of several lines may well hold a web address.
        return any(is_image_name(cell) and " " not in cell for cell in cells)

    return FieldSplitter(lines, separator, swallows_a_row)


@dataclass(frozen=True)
class _Layout:
    """How a table's first lines read with one separator."""

    separator: str
    header: list[str] | None
    first_line: int  # of the header, or else of the first row
    sample: list[list[str]]
    evidence: tuple[bool, int]  # a known header, and how many rows name an image


def _names_an_image(fields: Sequence[str], separator: str) -> bool:
    def is_complete(cell: str) -> bool:  # and not the end of a field that another separator splits
        return looks_like_image(cell) and not re.search("\t" if is_url(cell) else "[\t,;|]", cell)

    cells = fields[:1] if separator == " " else fields
    return len(fields) > 1 and any(is_complete(unquote(cell)) for cell in cells)


def _has_image_name(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(map(is_image_name, cells))


def _layout_with(table: Table, lines: Sequence[tuple[int, str]], separator: str) -> _Layout:
    """Find the header and the first row, if the lines are split at `separator`."""
    records = list(_splitter(lines, separator).filled_rows())
    cells = [list(map(unquote, fields)) for _, fields in records]
    with_image = [_names_an_image(fields, separator) for _, fields in records]
    known = [at for at, row in enumerate(cells) if is_header(row, table.data)]
    start = with_image.index(True) if any(with_image) else 0
    has_header = False
    # A header further down is that of a second file, joined to this one.
    above = cells[: known[0]] if known else []
    if known and sum(with_image[: known[0]]) <= 2 and not any(map(_has_image_name, above)):
        start, has_header = known[0], True
        while start + 1 in known:  # group names above the column names
            start += 1
    else:
        while start and (_has_image_name(cells[start - 1]) or any(map(is_url, cells[start - 1]))):
            start -= 1
        if start and len(cells[start - 1]) >= len(cells[start]):
            start, has_header = start - 1, True
    header = cells[start] if has_header else None
    if header:
        # If every row has the header's width, its last columns are real even without names.
        numbers = {number for number, _ in records[start:]}
        untrimmed = _splitter(lines, separator)
        widths = {len(fields) for number, fields in untrimmed if number in numbers}
        if len(widths) == 1:
            header += [""] * (max(map(len, cells[start:])) - len(header))
    first_row = start + 1 if has_header else start
    return _Layout(
        separator,
        header=header,
        first_line=records[start][0] if records else 1,
        sample=[fields for _, fields in records[first_row:]],
        evidence=(start in known and separator != " ", sum(with_image)),
    )


def _shortened(line: str) -> str:
    """Leave out the middle of a huge line, which would take long to split in every way."""
    return line if len(line) <= MOST_CAPTION_CHARACTERS else line[:5000] + line[-5000:]


def _best_layout(table: TableFile) -> _Layout:
    """Return the layout with the most evidence, among all separators or for the one given."""
    lines = [(number, _shortened(line)) for number, line in islice(table.lines(), 5 * SAMPLE_ROWS)]
    chosen = table.data.separator
    if lines and (hint := separator_hint(lines[0][1])):
        chosen, lines = chosen or hint, lines[1:]
    separators = ["\t" if chosen == "tab" else chosen] if chosen else SEPARATORS
    layouts = [_layout_with(table, lines, separator) for separator in separators]
    best = max(layouts, key=lambda layout: layout.evidence)
    if any(best.evidence):
        return best
    # Neither a known header nor an image's extension: only the params can say which is which.
    for layout in layouts:
        if layout.sample and len(layout.sample[0]) > 1 and (chosen or layout.separator != " "):
            if isinstance(table.data.image_column, int):
                return layout
            header, *sample = layout.sample
            header = list(map(unquote, header))
            return replace(layout, header=header, sample=sample)
    if not best.sample:
        raise NoTable(f"{table.path} is empty. Export it again.")
    raise NoTable(
        f"{table.path} has only one column. It needs one of images and one of captions; "
        "if it has both, set data.separator to the character between them."
    )


def _column_names(layout: _Layout) -> list[str]:
    """Return a distinct name for each column: its header, or else its number from 1."""
    if layout.header is None:
        rows = [fields for fields in layout.sample if len(fields) > 1]
        width = min(map(len, rows))
        is_ragged = layout.separator == "," and max(map(len, rows)) > width
        if (is_ragged or layout.separator == " ") and not all(row[1].isdigit() for row in rows):
            # After the image's name comes a caption without quotes.
            width = 2 if all(looks_like_image(unquote(row[0])) for row in rows) else width
        return [str(number) for number in range(1, width + 1)]
    header = layout.header
    # R leaves the index column out of the header.
    if layout.sample and all(
        len(fields) > len(header) and unquote(fields[0]).isdigit() and "." in fields[1]
        for fields in layout.sample
    ):
        header = ["", *header]
    return [
        name if name and name not in header[:at] else f"{name} {at + 1}".strip()
        for at, name in enumerate(header)
    ]


class _Reader:
    def __init__(self, table: TableFile) -> None:
        self.table, self.layout = table, _best_layout(table)
        self.names = _column_names(self.layout)
        sample = self.layout.sample[:SAMPLE_ROWS]
        # Conceptual Captions and Flickr quote nothing, so their quotes belong to the caption.
        self.keeps_quotes = (
            self.layout.header is None
            and self.layout.separator in "\t "
            and any(looks_like_image(field) for fields in sample for field in fields)
        )
        fitting = [fields for fields in sample if len(fields) <= len(self.names)]
        records = [self._record(fields) for fields in fitting or sample]
        self.columns: Columns = table.choose_columns(str(table.path), self.names, records)

    def _text(self, field: str) -> str:
        if '"' not in field or (self.keeps_quotes and not re.search('""|[\t\n]', field)):
            return field.strip()
        return unquote(field)

    def _record(self, fields: Sequence[str]) -> dict[str, str]:
        return dict(zip(self.names, map(self._text, fields), strict=False))

    def _rejoined(self, fields: list[str]) -> list[str] | None:
        """Join a row's surplus fields into its caption, which lacked quotes.

        Return None if another column of text could have had them.
        """
        if not self.columns.captions:
            return None
        start = self.names.index(self.columns.captions[0])
        end = start + len(fields) - len(self.names) + 1
        fields = [*fields[:start], self.layout.separator.join(fields[start:end]), *fields[end:]]
        fixed = {self.columns.image, self.columns.captions[0], self.columns.split}
        others = [text for name, text in self._record(fields).items() if name not in fixed]
        return None if any(re.search(r"[^\d.+-]", text) for text in others) else fields

    def rows(self) -> Iterator[Row]:
        lines = dropwhile(lambda line: line[0] < self.layout.first_line, self.table.lines())
        header: list[str] | None = None  # it comes again where files were joined
        for number, fields in _splitter(lines, self.layout.separator).filled_rows():
            if self.layout.header and not header:
                header = list(map(unquote, fields))
            if header and len(fields) == len(header) and list(map(unquote, fields)) == header:
                continue
            place = f"{self.table.label}, line {number}"
            fitted = fields if len(fields) <= len(self.names) else self._rejoined(fields)
            if fitted is None:
                yield Row(place, "", Rejected("more fields than columns"), ())
            else:
                yield self.table.row(place, self._record(fitted), self.columns)
