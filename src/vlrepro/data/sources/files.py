"""Reads one file of rows, in the format that its content shows."""

import re
from itertools import islice
from pathlib import Path

from vlrepro.data.rows import Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.columns import NoCaptionTable
from vlrepro.data.sources.delimited import read_delimited
from vlrepro.data.sources.finder import is_image_file
from vlrepro.data.sources.jsonfiles import read_json
from vlrepro.data.sources.parquet import read_parquet
from vlrepro.data.sources.table import TableFile
from vlrepro.data.sources.webdataset import read_webdataset

_READERS = {
    "csv": read_delimited,
    "json": read_json,
    "parquet": read_parquet,
    "webdataset": read_webdataset,
}
_EXTENSIONS = {
    "csv": r"(csv|tsv|tab|txt|token)(\.gz)?",
    "json": r"(json|jsonl|ndjson)(\.gz)?",
    "parquet": "parquet|pq|arrow|feather",
    "webdataset": r"tar(\.gz)?|tgz",
}


def format_by_name(path: Path) -> str | None:
    fitting = (k for k, end in _EXTENSIONS.items() if re.search(rf"\.({end})\Z", path.name, re.I))
    return next(fitting, None)


def _format(table: TableFile) -> str:
    with table.path.open("rb") as file:
        head = file.read(512)
    named = format_by_name(table.path)
    if head.startswith((b"PAR1", b"ARROW1")) or named == "parquet":
        return "parquet"
    if head[257:262] == b"ustar" or named == "webdataset":
        return "webdataset"
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise NoCaptionTable(
            f"{table.path} is a workbook or a zip file. Save it as CSV, or name it .zip."
        )
    if is_image_file(table.path):
        raise NoCaptionTable(f"{table.path} is one image. Name the folder that holds them all.")
    if named == "json":
        return named
    start = "".join(line for _, line in islice(table.lines(), 5))
    return "json" if re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', start) else "csv"


def read_file(path: Path, root: Path, data: DataSettings) -> Source:
    table = TableFile(path, root, data)
    return _READERS[data.format if data.format in _READERS else _format(table)](table)
