"""`hf:NAME[:CONFIG][@REVISION]`: a data set on the Hugging Face hub, streamed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

from vlrepro.data.rows import MOST_IMAGE_BYTES, ImageRef, Rejected, Row, Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.columns import Columns, class_names, with_class_names
from vlrepro.data.sources.paths import is_url, split_of_file
from vlrepro.data.sources.tables import Table, as_url
from vlrepro.errors import UserError, first_line

PREFIX = "hf:"
_SAMPLE_ROWS = 16


@dataclass(frozen=True)
class HubName:
    """The parts of `hf:NAME[:CONFIG][@REVISION]`."""

    name: str  # or a local copy's folder
    config: str | None
    revision: str | None

    @classmethod
    def parse(cls, source: str) -> Self:
        parts = re.fullmatch(r"hf:(?://datasets/)?([^:@]+)(?::([^:@]+))?(?:@(.+))?", source)
        if not parts:
            raise UserError(
                f"{source} does not name a data set. Write hf:OWNER/NAME, with :CONFIG and "
                "@REVISION after it if you need them."
            )
        return cls(*parts.groups())

    def __str__(self) -> str:
        config = f":{self.config}" if self.config else ""
        revision = f"@{self.revision}" if self.revision else ""
        return f"{PREFIX}{self.name}{config}{revision}"

    @property
    def folder(self) -> Path | None:
        path = Path(self.name).expanduser()
        return path if path.is_dir() else None

    def pinned(self) -> "HubName":
        """Return the name at one commit, so that nothing changes under a run or between two."""
        if self.folder or re.fullmatch("[0-9a-f]{40}", self.revision or ""):
            return self
        from huggingface_hub import HfApi

        with _explained(self):
            commit = HfApi().dataset_info(self.name, revision=self.revision, timeout=20).sha
        return HubName(self.name, self.config, commit)


@contextmanager
def _explained(name: HubName) -> Iterator[None]:
    """Turn any failure to read the data set into a message for the user."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # from datasets, the hub, its HTTP client or a file's parser
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, FileNotFoundError):
            raise UserError(
                f"The hub does not offer {name}, or it has no data files. Check the name and the "
                "revision in data.source; for a private or gated data set, set HF_TOKEN."
            ) from None
        raise UserError(
            f"{name} cannot be read ({first_line(error)}). Check the connection, and "
            "data.source: its form is hf:OWNER/NAME:CONFIG@REVISION."
        ) from None


class _Split(Table):
    """One of a data set's splits, as a stream of records."""

    def __init__(self, name: HubName, label: str, stream: Any, data: DataSettings) -> None:
        self.name, self.label, self.data = name, label, data
        self.split = split_of_file(Path(label))
        self._stream = stream.decode(False) if stream.features else stream
        self._classes = class_names(stream.features.to_dict() if stream.features else {})
        sample = list(islice(self._records(), _SAMPLE_ROWS))
        self.columns: Columns | None = None
        if sample:
            origin = f"{name}, {label}"
            self.columns = self.choose_columns(origin, list(sample[0]), sample, self._classes)

    def _records(self) -> Iterator[Any]:
        with _explained(self.name):
            for record in self._stream:
                yield with_class_names(record, self._classes)

    def locate(self, name: str, split: str | None) -> tuple[str, ImageRef]:
        """Allow only the data set's own files, since a stranger's table must not name ours."""
        folder, path = self.name.folder, name.rpartition("::")[2]
        on_hub = f"hf://datasets/{self.name.name}@{self.name.revision}"
        home = f"{folder.resolve() if folder else on_hub}/"
        if path.startswith(home) and "/../" not in path and name.count("::") <= 1:
            return name.replace(home, ""), partial(self._read, name)
        return name, as_url(name) if is_url(name) else Rejected("missing image")

    def _read(self, path: str) -> bytes:
        from datasets.utils.file_utils import xopen

        with _explained(self.name):
            try:
                with xopen(path, "rb") as file:
                    return file.read(MOST_IMAGE_BYTES + 1)
            except FileNotFoundError:
                pass
        raise Rejected("missing image")

    def rows(self, limit: int | None) -> Iterator[Row]:
        if self.columns:
            for number, record in enumerate(islice(self._records(), limit), start=1):
                yield self.row(f"{self.label}, row {number}", record, self.columns)


def read_hub(source: str, data: DataSettings) -> Source:
    """Stream a data set's splits, the held-out ones first."""
    # Or it imports torch, which takes seconds and is of no use here.
    os.environ.setdefault("USE_TORCH", "0")
    import datasets

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity_error()
    name = HubName.parse(source).pinned()
    with _explained(name):
        where = str(name.folder.resolve()) if name.folder else name.name
        streams = datasets.load_dataset(where, name.config, revision=name.revision, streaming=True)
    splits = [_Split(name, str(label), stream, data) for label, stream in streams.items()]

    def rows() -> Iterator[Row]:
        # A stream cannot be sampled without reading it all, so a limit takes the first rows.
        left = data.limit
        for split in sorted(splits, key=lambda split: split.split not in ("valid", "test")):
            is_small = data.limit and split.split in ("valid", "test") and len(splits) > 1
            for row in split.rows((data.limit or 0) // 10 if is_small else left):
                left = None if left is None else left - 1
                yield row

    reading = [f"{name}, {split.label}: {split.columns or 'no rows'}." for split in splits]
    if str(name) != source:
        reading.append(f"To keep this revision, set data.source to {name}.")
    credit = None if name.folder else f"Data: {name}. See its page on the hub for credit and terms."
    return Source(reading, rows, credit, remote=True)
