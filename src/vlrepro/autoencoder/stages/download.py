"""Collects `data.source` into `data/raw`."""

from collections.abc import Mapping
from typing import Any

from vlrepro.allocator import keep_freed_memory
from vlrepro.autoencoder.settings import FAMILY, Params
from vlrepro.autoencoder.source import open_data
from vlrepro.data.collection import collect
from vlrepro.params import read_params
from vlrepro.provenance import work_folder
from vlrepro.stages import RAW
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    keep_freed_memory()
    with track(FAMILY, "download", params, "data", "download") as run:

        def log(counts: Mapping[str, Any]) -> None:
            run.log_metrics(counts)
            run.log_file(RAW / "rejected.jsonl")

        source, work = open_data(params), work_folder() / "download"
        collect(source, params.data, params.download, RAW, work, log)


if __name__ == "__main__":
    run_stage(main)
