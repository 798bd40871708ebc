"""The download stage's work, for any family: from `data.source` to `data/raw`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vlrepro.data.catalogue import new_catalogue
from vlrepro.data.intake import shortfall, summary, take_in
from vlrepro.data.raw import require_own_files, write_raw
from vlrepro.data.settings import DataSettings, DownloadSettings
from vlrepro.data.sources.recognise import open_source
from vlrepro.data.subset import wanted_rows
from vlrepro.data.urls.downloader import open_downloader
from vlrepro.errors import UserError, say
from vlrepro.files import seal


@contextmanager
def _alone(work: Path) -> Iterator[None]:
    """It waits and does not fail, as experiments that run side by side share the downloads."""
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for the other download in {work}. Killing `dvc` leaves its stage running.")
        held = lock.acquire()
    with held:
        yield


def collect(
    data: DataSettings,
    download: DownloadSettings,
    raw: Path,
    work: Path,
    log: Callable[[Mapping[str, Any]], None],
) -> None:
    """`log` gets the counts, also if they fail the stage."""
    require_own_files(raw)
    source = open_source(data)
    say("\n".join(source.reading))
    rows, total = wanted_rows(source, data.limit)
    with (
        _alone(work),
        new_catalogue(work) as catalogue,
        open_downloader(work, data, download) as downloads,
    ):
        write_raw(raw, take_in(rows, total, catalogue, data, downloads), catalogue)
        counts = catalogue.counts()
    say("\n".join(summary(counts)))
    log(counts)
    listing = f"{raw / 'rejected.jsonl'} lists each rejected row." if counts["rejected"] else ""
    if problem := shortfall(counts, data.max_rejected_share):
        raise UserError(f"{problem} {listing}".strip())
    for line in filter(None, [listing, source.credit]):
        say(line)
    seal(raw, {"credit": source.credit, "background": data.background_rgb, **counts})
