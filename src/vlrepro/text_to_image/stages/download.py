"""Collects `data.source` into `data/raw`."""

from collections.abc import Mapping
from typing import Any

from vlrepro.data.collection import collect
from vlrepro.errors import exit_on_error
from vlrepro.params import read_params
from vlrepro.provenance import work_folder
from vlrepro.text_to_image.settings import FAMILY, Params
from vlrepro.text_to_image.stages import RAW
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    with track(FAMILY, "download", params, "data", "download") as run:

        def log(counts: Mapping[str, Any]) -> None:
            run.log_metrics(counts)
            run.log_file(RAW / "rejected.jsonl")

        collect(params.data, params.download, RAW, work_folder() / "download", log)


if __name__ == "__main__":
    with exit_on_error():
        main()
