"""The `download` stage of every family that reads images with captions."""

from collections.abc import Callable, Mapping
from typing import Any

from vlrepro.allocator import keep_freed_memory
from vlrepro.data.collection import collect
from vlrepro.data.rows import Source
from vlrepro.provenance import work_folder
from vlrepro.stages import RAW
from vlrepro.tracking.runs import track


def download(family: str, params: Any, open_data: Callable[[Any], Source], *sections: str) -> None:
    """`sections` are the family's further params that decide the data."""
    keep_freed_memory()
    with track(family, "download", params, "data", "download", *sections) as run:

        def log(counts: Mapping[str, Any]) -> None:
            run.log_metrics(counts)
            run.log_file(RAW / "rejected.jsonl")

        work = work_folder() / "download"
        collect(open_data(params), params.data, params.download, RAW, work, log)
