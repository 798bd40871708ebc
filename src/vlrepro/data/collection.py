"""The download stage's work, for any family: from `data.source` to `data/raw`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from vlrepro.data.catalogue import new_catalogue
from vlrepro.data.intake import rejected_tally, shortfall, summary, take_in
from vlrepro.data.raw import require_only_raw_files, write_raw
from vlrepro.data.rows import Source
from vlrepro.data.settings import DataSettings, DownloadSettings
from vlrepro.data.subset import wanted_rows
from vlrepro.data.urls.downloader import open_downloader
from vlrepro.errors import UserError, say
from vlrepro.io.files import seal
from vlrepro.io.locks import file_lock


def collect(
    source: Source,
    data: DataSettings,
    download: DownloadSettings,
    raw: Path,
    work: Path,
    log: Callable[[Mapping[str, Any]], None],
) -> None:
    """`log` gets the counts, also if they fail the stage."""
    require_only_raw_files(raw)
    say("\n".join(source.reading))
    rows, total = wanted_rows(source, data.limit)
    with (
        file_lock(work / ".lock", "downloading"),
        new_catalogue(work) as catalogue,
        open_downloader(work, data, download) as downloads,
    ):
        write_raw(raw, take_in(rows, total, catalogue, data, downloads), catalogue)
        counts, copies = catalogue.counts(), catalogue.copies_left_out()
    say("\n".join([*summary(counts), *catalogue.notes()]))
    log(counts)
    listing = f"{raw / 'rejected.jsonl'} lists each rejected row." if counts["rejected"] else ""
    if problem := shortfall(counts, data.max_rejected_share):
        raise UserError(f"{problem} {listing}".strip())
    credit = " ".join(filter(None, [source.credit, *catalogue.labelling()])) or None
    for line in filter(None, [listing, credit]):
        say(line)
    tallies = {"rejected": rejected_tally(counts), "copies_left_out": copies}
    seal(raw, {"credit": credit, "background": data.background_rgb, **counts, "tallies": tallies})
