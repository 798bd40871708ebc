"""Collects `data.source` into `data/raw`."""

from pathlib import Path

from vlrepro.data.folder import folder_rows
from vlrepro.data.openmoji import credit, openmoji_rows
from vlrepro.data.raw import write_raw
from vlrepro.data.source import SourceRow
from vlrepro.errors import UserError, exit_on_error, say
from vlrepro.files import hash_value
from vlrepro.params import read_params
from vlrepro.text_to_image.settings import FAMILY, Params
from vlrepro.text_to_image.stages import RAW
from vlrepro.tracking.runs import track


def _open(source: str) -> tuple[list[SourceRow], str | None]:
    if source == "openmoji":
        return openmoji_rows(), credit()
    folder = Path(source).expanduser()
    if not folder.is_dir():
        raise UserError(
            f"params.yaml: data.source is {source}, which is not a folder. Name a folder of "
            "captioned images (docs/data.md shows the layout), or openmoji."
        )
    return folder_rows(folder), None


def main() -> None:
    params = read_params(Params)
    rows, source_credit = _open(params.data.source)
    if params.data.limit is not None:
        # By hash, since the first rows of a sorted source are all alike.
        rows = sorted(rows, key=lambda row: hash_value(row.place))[: params.data.limit]
    with track(FAMILY, "download", params, "data.source", "data.limit") as run:
        counts = write_raw(RAW, rows, source_credit)
        say(f"{counts['images']} distinct images with {counts['captions']} captions.")
        for reason, count in counts["rejected"].items():
            say(f"Rejected {count}: {reason}. See {RAW / 'rejected.jsonl'}.")
        if source_credit:
            say(source_credit)
        run.log_metrics(counts)
        run.log_file(RAW / "rejected.jsonl")


if __name__ == "__main__":
    with exit_on_error():
        main()
