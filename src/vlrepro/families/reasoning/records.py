"""The rows of a CSV, TSV, JSON Lines or Parquet file."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vlrepro.errors import UserError, first_line
from vlrepro.families.reasoning.questions import wrong
from vlrepro.io.textfiles import parse_json_line, stream_lines

SUFFIXES = ".jsonl", ".jsonl.gz", ".csv", ".tsv", ".parquet"
Record = Mapping[str, Any]


def _delimited(path: Path, encoding: str | None) -> Iterator[tuple[str, Record]]:
    lines = (line + "\n" for line in stream_lines(path, encoding))
    start = [line for line in [next(lines, "")] if not re.fullmatch(r"sep=.\n", line)] or [
        next(lines, "")
    ]
    rows = csv.reader(chain(start, lines), delimiter=max(",\t;", key=start[0].count), strict=True)
    try:
        filled = (row for row in rows if "".join(row).strip())
        header = next(filled, [])
        for row in filled:
            place = f"{path}, line {rows.line_num}"
            if "".join(row[len(header) :]).strip():
                raise wrong(place, "there are more fields than columns", "Put its texts in quotes.")
            yield place, {k: v.strip() or None for k, v in zip(header, row, strict=False)}
    except csv.Error as error:
        raise wrong(f"{path}, line {rows.line_num}", str(error), "Check its quotes.") from None


def read_records(path: Path, encoding: str | None) -> Iterator[tuple[str, Record]]:
    """Yields each row with its place. `encoding` is `data.encoding`."""
    if path.suffix.lower() in (".csv", ".tsv"):
        yield from _delimited(path, encoding)
    elif path.suffix.lower() == ".parquet":
        try:
            rows = chain.from_iterable(b.to_pylist() for b in pq.ParquetFile(path).iter_batches())
            yield from ((f"{path}, row {n}", row) for n, row in enumerate(rows, start=1))
        except pa.ArrowException as error:
            raise UserError(
                f"{path} cannot be read ({first_line(error)}). Copy it again."
            ) from None
    else:
        decoder = json.JSONDecoder(strict=False)
        for number, line in enumerate(stream_lines(path, encoding), start=1):
            if line.strip():
                yield (
                    (place := f"{path}, line {number}"),
                    parse_json_line(line.strip(), place, decoder),
                )
