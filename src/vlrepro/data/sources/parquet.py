"""Parquet files with paths, URLs or the images' bytes."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.types import is_temporal

from vlrepro.data.rows import Row, Source
from vlrepro.data.sources.columns import Record
from vlrepro.data.sources.table import SAMPLE_ROWS, TableFile
from vlrepro.errors import UserError, first_line


def stream_records(path: Path, columns: Sequence[str] | None = None) -> Iterator[Record]:
    """A few rows at a time, however large the file's row groups are."""
    with path.open("rb") as stored:
        try:
            file = pq.ParquetFile(stored, buffer_size=2**20, pre_buffer=False)
            # A time can be beyond what Python holds, and is never wanted.
            columns = columns or [f.name for f in file.schema_arrow if not is_temporal(f.type)]
            for batch in file.iter_batches(64, columns=columns, use_threads=False):
                yield from batch.to_pylist()
        except (pa.ArrowException, OSError, OverflowError, UnicodeDecodeError) as error:
            raise UserError(
                f"{path} is not a whole Parquet file ({first_line(error)}). Copy it again."
            ) from None


def read_parquet(table: TableFile) -> Source:
    sample = list(islice(stream_records(table.path), SAMPLE_ROWS))
    if not sample:
        return Source(["Parquet without rows."], lambda: iter([]))
    columns = table.choose_columns(str(table.path), list(sample[0]), sample)

    def rows() -> Iterator[Row]:
        for number, record in enumerate(stream_records(table.path, columns.used), start=1):
            yield table.row(f"{table.label}, row {number}", record, columns)

    return Source([f"Parquet: {columns}."], rows)
