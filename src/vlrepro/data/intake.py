"""The work of the `download` stage, from a source of captioned images to `data/raw`.

It applies `data.limit`, checks the rows on all cores, enters them in the catalogue in the source's
order, and stops if too many were rejected. `collect`, at the end, does all of that.
"""

import hashlib
import heapq
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from vlrepro.data.images import Accepted, accept, read_image_file
from vlrepro.data.raw import Catalogue, new_catalogue, require_only_raw_files, write_raw
from vlrepro.data.rows import (
    EXCLUDED,
    HELD_OUT_COPY,
    MOST_CAPTION_CHARACTERS,
    UNWANTED,
    WITHOUT_CAPTIONS,
    Rejected,
    Row,
    Source,
    Url,
)
from vlrepro.data.settings import DataSettings, DownloadSettings, enough_share
from vlrepro.data.urls.downloader import open_downloader
from vlrepro.errors import UserError, say
from vlrepro.io.files import write_folder_manifest
from vlrepro.io.locks import file_lock
from vlrepro.io.parallel import worker_count
from vlrepro.io.progress import Progress
from vlrepro.io.textfiles import is_damaged, printable

# Downloads go on behind a slow URL, up to this many rows ahead of it.
_MOST_WAITING = 100_000
_LONGEST_NAME = 8192
# While data.max_rejected_share is null. Links rot, so a list of URLs may lose far more.
_MOST_REJECTED_SHARE, _MOST_REJECTED_URLS_SHARE = 0.05, 0.5
_FIXES = {
    "no caption": WITHOUT_CAPTIONS,
    "name that is not UTF-8": "Rename the file or its folder, since that gives its caption.",
    "a JPEG XL file": "Convert it to PNG, as with `djxl IN.jxl OUT.png`.",
    "an SVG drawing": "Convert it to PNG, as with `rsvg-convert IN.svg -o OUT.png`.",
    "several images in one row": "Write one row for each image.",
    "no image": "Check data.image_column.",
    "missing image": "Check data.image_column, or name the images' folder in data.image_folder.",
    "several images have this name": "Name the right folder in data.image_folder.",
    "more fields than columns": "Put quotes around captions, or check data.separator.",
    "caption with a damaged character": "Save the captions as UTF-8, or check data.encoding.",
    "unknown split name": "Write train, valid or test in the split column, or rename the column.",
    "private address": "If these servers are yours, set download.allow_private_hosts to true.",
    "timed out": "Raise download.timeout_s, or lower download.connections.",
    "no connection": "Check the network; images that did arrive are kept.",
}


def _rank(row: Row) -> int:
    """Rank a row by a hash of its image, since the first rows of a sorted source are all alike."""
    key = row.name if row.is_link else row.place
    digest = hashlib.blake2b(key.encode("utf-8", "backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest)


def wanted_rows(source: Source, limit: int | None) -> tuple[Iterator[Row], int | None]:
    """Return the rows of `limit` images in the source's order, and their number if it is known.

    Counting reads a local source through, so a fault in its last line shows before hours of work.
    """
    if source.remote:
        return source.rows(), limit
    if limit is None:
        return source.rows(), sum(1 for _ in source.rows())
    kept: dict[int, int] = {}  # rows, by rank
    heap: list[int] = []
    for row in source.rows():
        if isinstance(row.image, Rejected) and str(row.image) in UNWANTED:
            continue
        rank = _rank(row)
        if rank not in kept:
            kept[rank] = 0
            heapq.heappush(heap, -rank)
        kept[rank] += 1
        if len(heap) > limit:
            del kept[-heapq.heappop(heap)]
    return (row for row in source.rows() if _rank(row) in kept), sum(kept.values())


class Downloads(Protocol):
    """Fetches the images of rows that have URLs."""

    def start(self, url: str) -> Future[None]:
        """Start a download. This may block while many others are under way."""

    def outcome(self, url: str) -> Accepted | Rejected: ...


def _tidy(row: Row, needs_captions: bool) -> tuple[Row, Rejected | None]:
    """Normalise a row's texts, and return it with any fault that shows without its image."""
    is_too_long = any(len(text) > MOST_CAPTION_CHARACTERS for text in row.captions)
    given = () if is_too_long else row.captions
    texts = (text.replace("\0", "").replace("\xa0", " ").strip() for text in given)
    captions = tuple(unicodedata.normalize("NFC", text) for text in texts if text)
    name = printable(row.name[:_LONGEST_NAME])
    row = replace(row, place=printable(row.place), name=name, captions=captions)
    if isinstance(row.image, Rejected):
        return row, row.image
    if is_too_long:
        return row, Rejected("caption too long")
    if needs_captions and not captions:
        return row, Rejected("no caption")
    if any(map(is_damaged, captions)):
        return row, Rejected("caption with a damaged character")
    return row, None


def _check(image: Any, data: DataSettings) -> Accepted | Rejected:
    try:
        if isinstance(image, Path):
            return accept(read_image_file(image), data)
        return accept(image() if callable(image) else image, data)
    except Rejected as reason:
        return reason


class _Intake:
    """A queue of rows whose images are checked side by side, and finished in order."""

    def __init__(self, catalogue: Catalogue, data: DataSettings, downloads: Downloads) -> None:
        self.catalogue, self.data, self.downloads = catalogue, data, downloads
        self.pool = ThreadPoolExecutor(worker_count())
        # Each row with its fault, or its work, or None if an earlier row has the same image.
        self.waiting: deque[tuple[Row, Rejected | Future[Any] | None]] = deque()
        self.started: set[str] = set()
        self.in_memory, self.most_in_memory = 0, 8 * worker_count()

    def start(self, row: Row) -> None:
        row, fault = _tidy(row, self.data.needs_captions)
        work: Rejected | Future[Any] | None = fault
        if fault:
            row = replace(row, image=fault)
        elif not (row.is_link and (row.name in self.started or self.catalogue.knows(row))):
            if row.is_link:
                self.started.add(row.name)
            if isinstance(row.image, Url):
                work = self.downloads.start(row.name)
            else:
                work = self.pool.submit(_check, row.image, self.data)
                self.in_memory += 1
        self.waiting.append((row, work))

    def must_finish_one(self) -> bool:
        if not self.waiting:
            return False
        _, work = self.waiting[0]
        is_full = self.in_memory > self.most_in_memory or len(self.waiting) > _MOST_WAITING
        return is_full or not isinstance(work, Future) or work.done()

    def finish_one(self) -> bytes | None:
        row, work = self.waiting.popleft()
        if work is None:
            self.catalogue.repeat(row)
        elif isinstance(work, Rejected):
            self.catalogue.reject(row, work)
        else:
            outcome = work.result()
            if isinstance(row.image, Url):
                outcome = self.downloads.outcome(row.name)
            else:
                self.in_memory -= 1
            if row.is_link:
                self.started.remove(row.name)
            if self.catalogue.add(row, outcome):
                return outcome.content
        return None

    def finish_all(self, rows: Iterable[Row]) -> Iterator[bytes | None]:
        try:
            for row in rows:
                self.start(row)
                while self.must_finish_one():
                    yield self.finish_one()
            while self.waiting:
                yield self.finish_one()
        finally:
            self.pool.shutdown(cancel_futures=True)


def take_in(
    rows: Iterable[Row],
    total: int | None,
    catalogue: Catalogue,
    data: DataSettings,
    downloads: Downloads,
) -> Iterator[bytes]:
    """Yield the file of each distinct image. At the end, the catalogue is complete."""
    with Progress("Reading rows", total) as progress:
        for done, content in enumerate(_Intake(catalogue, data, downloads).finish_all(rows), 1):
            progress.update(done)
            if content is not None:
                yield content
    catalogue.settle_splits()


def summary(counts: Mapping[str, Any]) -> list[str]:
    """Describe the catalogue's counts in sentences, with a fix for each kind of rejection."""
    lines = [
        f"{counts['rows']} rows give {counts['images']} distinct images "
        f"with {counts['captions']} captions."
    ]
    if splits := counts["own_splits"]:
        lines.append(
            f"The source's own splits: {', '.join(f'{n} {s}' for s, n in splits.items())}."
        )
    for reason, count in counts["rejected"].items():
        lines.append(f"Rejected {count}: {reason}. {_FIXES.get(reason, '')}".strip())
    return lines


def _faults(counts: Mapping[str, Any]) -> dict[str, int]:
    """Count the rejected rows by reason, without those that are left out on purpose."""
    on_purpose = (*UNWANTED, *HELD_OUT_COPY.values())
    return {reason: n for reason, n in counts["rejected"].items() if reason not in on_purpose}


def rejected_tally(counts: Mapping[str, Any]) -> list[int]:
    """Count the rows that were rejected for a fault, and all that were wanted."""
    unwanted = sum(counts["rejected"].get(reason, 0) for reason in UNWANTED)
    return [sum(_faults(counts).values()), counts["rows"] - unwanted]


def shortfall(counts: Mapping[str, Any], most_share: float | None) -> str | None:
    """Say why too little is left to go on with, if so."""
    if not counts["rows"]:
        return "data.source has no rows. Add some, or name another source."
    rejected, rows = rejected_tally(counts)
    if most_share is None:
        is_of_urls = counts["urls"] > counts["rows"] / 2
        most_share = _MOST_REJECTED_URLS_SHARE if is_of_urls else _MOST_REJECTED_SHARE
    if counts["images"] and rejected / rows <= most_share:
        return None
    reasons = _faults(counts) or counts["rejected"]
    reason = max(reasons, key=reasons.__getitem__)
    other = "Narrow it." if reason == EXCLUDED else "Mend or remove those rows."
    fix = _FIXES.get(reason, other)
    if not counts["images"]:
        return f"No row of data.source can be used; the commonest reason is: {reason}. {fix}"
    return (
        f"{rejected} of {rows} rows are rejected, and data.max_rejected_share allows "
        f"{most_share:g} of them. The commonest reason is: {reason}. {fix} "
        f"To go on without them, set that share to {enough_share(rejected, rows)}."
    )


def collect(
    source: Source,
    data: DataSettings,
    download: DownloadSettings,
    raw: Path,
    work: Path,
    log: Callable[[Mapping[str, Any]], None],
) -> None:
    """Read `source` into the folder `raw`. `log` gets the counts, even if they fail the stage."""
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
    write_folder_manifest(
        raw, {"credit": credit, "background": data.background_rgb, **counts, "tallies": tallies}
    )
