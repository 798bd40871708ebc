"""Parquet and Arrow files with paths, URLs or the images' bytes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.types import is_temporal

from vlrepro.data.rows import Row, Source
from vlrepro.data.sources.table import SAMPLE_ROWS, TableFile
from vlrepro.data.sources.values import ClassNames, Record, class_names, with_class_names
from vlrepro.errors import UserError, first_line


class _Columnar:
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._start = file.read(4)
        self.kind = "Arrow" if self._start in (b"ARRO", b"\xff" * 4) else "Parquet"
        with self._opened() as file:
            schema = file.schema if self.kind == "Arrow" else file.schema_arrow
            about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self.classes: ClassNames = class_names(about.get("info", {}).get("features") or {})
        self.names: list[str] = schema.names
        # A time can be beyond what Python holds, and is never wanted.
        self.readable = [field.name for field in schema if not is_temporal(field.type)]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile | pa.ipc.RecordBatchFileReader]:
        with self._path.open("rb") as stored:
            try:
                if self.kind == "Parquet":
                    yield pq.ParquetFile(stored, buffer_size=2**20, pre_buffer=False)
                else:
                    stored.seek(8 * (self._start == b"ARRO"))  # a file is a stream after its mark
                    yield pa.ipc.open_stream(stored)
            except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
                raise UserError(
                    f"{self._path} is not a whole {self.kind} file ({first_line(error)}). "
                    "Copy it again."
                ) from None

    def records(self, columns: Sequence[str]) -> Iterator[Record]:
        """A few rows at a time, however large the file's row groups are."""
        with self._opened() as file:
            if self.kind == "Parquet":
                batches = file.iter_batches(64, columns=columns, use_threads=False)
            else:
                batches = (
                    batch.select(columns).slice(start, 64)
                    for batch in file
                    for start in range(0, len(batch), 64)
                )
            for batch in batches:
                for record in batch.to_pylist():
                    yield with_class_names(record, self.classes)


def read_parquet(table: TableFile) -> Source:
    file = _Columnar(table.path)
    sample = list(islice(file.records(file.readable), SAMPLE_ROWS))
    if not sample:
        return Source([f"{file.kind} without rows."], lambda: iter([]))
    names = file.readable + [name for name in file.names if name not in file.readable]
    columns = table.choose_columns(str(table.path), names, sample, file.classes)

    def rows() -> Iterator[Row]:
        for number, record in enumerate(file.records(columns.used), start=1):
            yield table.row(f"{table.label}, row {number}", record, columns)

    return Source([f"{file.kind}: {columns}."], rows)
