"""`data/raw`: each distinct image once, with its captions, and every rejected row.

While a source is read, a catalogue records what became of each row. It is kept in SQLite, since a
source may have millions of rows.
"""

import json
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vlrepro.data.images import Accepted
from vlrepro.data.rows import HELD_OUT_COPY, Rejected, Row
from vlrepro.data.settings import SPLITS
from vlrepro.data.sources.paths import is_url
from vlrepro.errors import UserError
from vlrepro.io.files import atomic_write, json_lines
from vlrepro.io.redaction import public_path, redact_urls
from vlrepro.io.textfiles import printable


@contextmanager
def database(path: Path, script: str) -> Iterator[sqlite3.Connection]:
    """Open an SQLite file and run `script`. Each statement commits itself.

    Threads that share the connection must take turns.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as db:
            db.executescript(script)
            yield db
    except sqlite3.Error as error:
        raise UserError(
            f"{path.parent}: {error}. If the disk is full, free some space and run this again; "
            "otherwise delete that folder."
        ) from None


# `held_out` ranks the splits, from none to test.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE images (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, name, place, sha256, held_out INTEGER
);
CREATE TABLE links (name TEXT PRIMARY KEY, image INTEGER, reason) WITHOUT ROWID;
CREATE TABLE rows (place, name, captions, held_out INTEGER, image INTEGER, reason);
CREATE INDEX rows_by_image ON rows (image);
BEGIN;
"""
_RANKED = (None, *SPLITS)
_MOST_NOTES = 100  # a note may list a file's keys, which can differ from row to row


def _public(name: str) -> str:
    """Return what may be stored of an image's name. Its row is still known by its place."""
    if name.lower().startswith("data:"):  # the file itself follows
        return name.partition(",")[0]
    return redact_urls(public_path(name))


class Catalogue:
    """What became of each row of a source, and the distinct images among them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._notes: dict[str, tuple[str, int]] = {}  # each with its first place and its count
        self._labellers = Counter[str]()
        self._urls = 0  # rows

    def _link(self, name: str) -> tuple[int | None, str | None] | None:
        return self._db.execute("SELECT image, reason FROM links WHERE name = ?", [name]).fetchone()

    def knows(self, row: Row) -> bool:
        """Say whether an earlier row has brought the same path or URL."""
        return row.is_link and self._link(row.name) is not None

    def reject(self, row: Row, reason: Rejected) -> None:
        """Record a row that has a fault of its own. Another row may still use its image."""
        self._add_row(row, None, str(reason))

    def repeat(self, row: Row) -> None:
        """Record a further row for a path or URL that it `knows`."""
        link = self._link(row.name)
        assert link is not None
        self._add_row(row, *link)

    def add(self, row: Row, outcome: Accepted | Rejected) -> bool:
        """Record a row with the outcome of its image's check. Return whether the image is new."""
        image, reason, is_new = None, None, False
        if isinstance(outcome, Rejected):
            reason = str(outcome)
        else:
            values = [outcome.image_id, _public(row.name), _public(row.place), outcome.sha256]
            insert = "INSERT OR IGNORE INTO images VALUES (NULL, ?, ?, ?, ?, 0)"
            is_new = self._db.execute(insert, values).rowcount > 0
            (image,) = self._db.execute(
                "SELECT number FROM images WHERE id = ?", values[:1]
            ).fetchone()
        if row.is_link:
            self._db.execute("INSERT INTO links VALUES (?, ?, ?)", [row.name, image, reason])
        self._add_row(row, image, reason)
        return is_new

    def _add_row(self, row: Row, image: int | None, reason: str | None) -> None:
        captions = None if reason else json.dumps(row.captions)
        place, name = _public(row.place), _public(row.name)
        values = [place, name, captions, _RANKED.index(row.split), image, reason]
        self._urls += is_url(row.name)
        self._db.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)", values)
        if row.labelled_by and not reason:
            self._labellers[public_path(printable(row.labelled_by[:200]))] += 1
        for note in row.notes:
            first, count = self._notes.get(note, (place, 0))
            if count or len(self._notes) < _MOST_NOTES:
                self._notes[note] = first, count + 1

    def labelling(self) -> list[str]:
        """Say which models wrote captions, in a sentence for each."""
        return [
            f"The captions of {rows} rows are model-labelled, by {model}."
            for model, rows in self._labellers.items()
        ]

    def notes(self) -> list[str]:
        return [
            f"Note on {first!r}{f' and {count - 1} more' if count > 1 else ''}: {note}"
            for note, (first, count) in self._notes.items()
        ]

    def settle_splits(self) -> None:
        """Keep an image that the source put in two splits only in the more held-out one."""
        self._db.execute(
            "UPDATE images SET held_out = (SELECT max(held_out) FROM rows WHERE image = number)"
        )
        for split, reason in HELD_OUT_COPY.items():
            self._db.execute(
                "UPDATE rows SET reason = ?1 WHERE held_out < ?2"
                " AND image IN (SELECT number FROM images WHERE held_out = ?2)",
                [reason, _RANKED.index(split)],
            )

    def images(self) -> Iterator[dict[str, Any]]:
        """Yield the images in the order in which they first came, with all their captions."""
        rows = self._db.execute(
            "SELECT id, images.name, images.place, sha256, images.held_out, captions FROM images"
            " JOIN rows ON image = number WHERE reason IS NULL ORDER BY number, rows.rowid"
        )
        for (image_id, name, place, sha256, held_out), group in groupby(rows, lambda row: row[:5]):
            captions = dict.fromkeys(text for row in group for text in json.loads(row[5]))
            yield {
                "image_id": image_id,
                "name": name,
                "place": place,
                "sha256": sha256,
                "split": _RANKED[held_out],
                "captions": list(captions),
            }

    def pairs(self) -> Iterator[dict[str, str]]:
        query = "SELECT name, captions FROM rows WHERE reason IS NULL ORDER BY rowid"
        for name, captions in self._db.execute(query):
            for caption in json.loads(captions):
                yield {"image": name, "caption": caption}

    def rejections(self) -> Iterator[dict[str, str]]:
        query = "SELECT place, name, reason FROM rows WHERE reason NOT NULL ORDER BY rowid"
        for place, name, reason in self._db.execute(query):
            yield {"place": place, "image": name, "reason": reason}

    def copies_left_out(self) -> list[int]:
        """Count the images that `settle_splits` took out of training, and all that were in it."""
        query = (
            "SELECT count(DISTINCT image) FILTER (WHERE reason NOT NULL), count(DISTINCT image)"
            " FROM rows WHERE held_out < ?"
        )
        return list(self._db.execute(query, [_RANKED.index("valid")]).fetchone())

    def counts(self) -> dict[str, Any]:
        splits, captions = dict.fromkeys(_RANKED, 0), 0
        for image in self.images():
            splits[image["split"]] += 1
            captions += len(image["captions"])
        reasons = "SELECT reason, count(*) FROM rows WHERE reason NOT NULL GROUP BY 1 ORDER BY 1"
        return {
            "rows": self._db.execute("SELECT count(*) FROM rows").fetchone()[0],
            "urls": self._urls,
            "images": sum(splits.values()),
            "captions": captions,
            "own_splits": {split: splits[split] for split in SPLITS if splits[split]},
            "rejected": dict(self._db.execute(reasons)),
        }


@contextmanager
def new_catalogue(folder: Path) -> Iterator[Catalogue]:
    """Open an empty catalogue in `folder`, and delete its file afterwards."""
    path = folder / "catalogue.sqlite"
    path.unlink(missing_ok=True)
    try:
        with database(path, _SCHEMA) as db:
            yield Catalogue(db)
    finally:
        path.unlink(missing_ok=True)


_GROUP_BYTES, _SHARD_GROUPS = 2**22, 64
_RAW_FILE = re.compile(
    r"(images-\d+|index)\.parquet|manifest\.json|rejected\.jsonl|\..*\.partial|\.DS_Store"
)
_IMAGES = pa.schema([("image", pa.binary())])
_INDEX = pa.schema(
    [
        *((name, pa.string()) for name in ("image_id", "name", "place", "sha256", "split")),
        ("captions", pa.list_(pa.large_string())),
    ]
)


def require_only_raw_files(folder: Path) -> None:
    """Refuse a folder with files of the user's, which `write_raw` would delete."""
    for entry in sorted(folder.iterdir()) if folder.is_dir() else []:
        if not _RAW_FILE.fullmatch(entry.name):
            raise UserError(
                f"{entry} lies in {folder}, which the download stage writes. Move your files to "
                "another folder, such as data/pictures, and name that in data.source."
            )


def _groups(images: Iterator[bytes]) -> Iterator[pa.Table]:
    """Pack image files into Parquet row groups of a few megabytes."""
    for first in images:
        contents, size = [first], len(first)
        while size < _GROUP_BYTES and (content := next(images, None)) is not None:
            contents.append(content)
            size += len(content)
        yield pa.table([contents], schema=_IMAGES)


def write_raw(folder: Path, images: Iterator[bytes], catalogue: Catalogue) -> None:
    """Write every file but the manifest. Going through `images` is what fills the catalogue."""
    require_only_raw_files(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # The manifest goes first, so that a folder which has one is always complete.
    for entry in [folder / "manifest.json", *folder.iterdir()]:
        entry.unlink(missing_ok=True)
    groups = _groups(images)
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    for shard, first in enumerate(groups):
        with pq.ParquetWriter(folder / f"images-{shard:05d}.parquet", _IMAGES, **plain) as writer:
            for group in chain([first], islice(groups, _SHARD_GROUPS - 1)):
                writer.write_table(group)
    entries = catalogue.images()
    with pq.ParquetWriter(folder / "index.parquet", _INDEX) as writer:
        while batch := list(islice(entries, 4096)):
            writer.write_table(pa.Table.from_pylist(batch, _INDEX))
    with atomic_write(folder / "rejected.jsonl") as file:
        file.writelines(json_lines([row]).encode() for row in catalogue.rejections())
