"""Reads a source as the download stage would, but fetches no URL and stores nothing."""

import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from itertools import islice
from pathlib import Path

from vlrepro.data.images import Accepted
from vlrepro.data.intake import shortfall, summary, take_in, wanted_rows
from vlrepro.data.raw import Catalogue, new_catalogue
from vlrepro.data.rows import Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.hub import PREFIX
from vlrepro.errors import UserError, say
from vlrepro.io.files import json_lines

_HUB_ROWS = 100
_SHOWN = 3


class _NoDownloads:
    def __init__(self) -> None:
        self.count = 0
        self._done: Future[None] = Future()
        self._done.set_result(None)

    def start(self, url: str) -> Future[None]:
        self.count += 1
        return self._done

    def outcome(self, url: str) -> Accepted:
        return Accepted(url, "", b"")


def _examples(catalogue: Catalogue) -> list[str]:
    # Through repr, so that a caption cannot steer the terminal.
    pairs = islice(catalogue.pairs(), _SHOWN)
    lines = [f"  {pair['image']!r}: {pair['caption'][:200]!r}" for pair in pairs]
    lines = ["The first pairs:", *lines] if lines else []
    shown: Counter[str] = Counter()
    for row in catalogue.rejections():
        lines += [] if shown else ["The first rejected rows:"]
        shown[row["reason"]] += 1
        if shown[row["reason"]] <= _SHOWN:
            lines.append(f"  {row['place']!r}: {row['reason']} ({row['image'][:200]!r})")
    return lines


def inspect_source(
    data: DataSettings, open_source: Callable[[DataSettings], Source], print_pairs: bool
) -> None:
    """Report how a source is read. With `print_pairs`, print those and report to stderr."""
    report = say if print_pairs else print
    if data.source.startswith(PREFIX) and data.limit is None:
        data = replace(data, limit=_HUB_ROWS)
        report(f"Only {_HUB_ROWS} rows are read. For more, add --set data.limit=N.")
    source, downloads = open_source(data), _NoDownloads()
    report("\n".join(source.reading))
    unshrunk = replace(data, shrink_to=None)
    with tempfile.TemporaryDirectory() as folder, new_catalogue(Path(folder)) as catalogue:
        for _ in take_in(*wanted_rows(source, data.limit), catalogue, unshrunk, downloads):
            pass
        counts = catalogue.counts()
        lines = [*summary(counts), *catalogue.notes(), *catalogue.labelling()]
        if downloads.count:
            lines.append(f"{downloads.count} images are URLs, which were not tried.")
        report("\n".join([*lines, *_examples(catalogue)]))
        for pair in catalogue.pairs() if print_pairs else []:
            print(json_lines([pair]), end="")
    if problem := shortfall(counts, data.max_rejected_share):
        if not counts["images"]:
            raise UserError(problem)
        say(f"Warning: the download stage would fail. {problem}")
