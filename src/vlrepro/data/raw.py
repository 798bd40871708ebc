"""`data/raw`: each distinct image once, as it came, with its captions and every rejected row."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vlrepro.data.images import decode
from vlrepro.data.settings import SPLITS
from vlrepro.data.source import Rejected, SourceRow
from vlrepro.errors import UserError
from vlrepro.files import json_lines, seal, write_text
from vlrepro.progress import in_batches

_SHARD_BYTES = 64 * 2**20
_OWN_FILE = re.compile(
    r"(images-\d+|index)\.parquet|manifest\.json|rejected\.jsonl|\..*\.partial|\.DS_Store"
)
_INDEX = pa.schema(
    [("image_id", pa.string()), ("split", pa.string()), ("captions", pa.list_(pa.string()))]
)
# An image's rows, by the split that the source put them in.
_Entry = dict[str | None, list[SourceRow]]


def _fetch(row: SourceRow) -> tuple[str, bytes] | Rejected:
    """The image's id is a hash of its pixels, so a copy in another format is the same image."""
    try:
        if not row.captions:
            raise Rejected("no caption")
        if re.search("[\ud800-\udfff]", "".join(row.captions)):
            raise Rejected("caption with half a character")
        content = row.read()
        pixels = decode(content)
    except Rejected as reason:
        return reason
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest(), content


def _distinct_images(
    rows: Sequence[SourceRow], entries: dict[str, _Entry], rejected: list[dict[str, str]]
) -> Iterator[bytes]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for batch in in_batches(rows, 64, "Reading images"):
            for row, result in zip(batch, pool.map(_fetch, batch), strict=True):
                if isinstance(result, Rejected):
                    rejected.append({"place": row.place, "reason": str(result)})
                    continue
                image_id, content = result
                if image_id not in entries:
                    yield content
                entries.setdefault(image_id, {}).setdefault(row.split, []).append(row)


def _write_images(folder: Path, images: Iterator[bytes]) -> None:
    for shard, first in enumerate(images):
        contents, size = [first], len(first)
        while size < _SHARD_BYTES and (content := next(images, None)) is not None:
            contents.append(content)
            size += len(content)
        table = pa.table({"image": pa.array(contents, pa.binary())})
        pq.write_table(table, folder / f"images-{shard:05d}.parquet", compression="none")


def _clear(folder: Path) -> None:
    """Remove what this stage wrote before, and refuse to touch anything else."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = sorted(folder.iterdir())
    for entry in entries:
        if not _OWN_FILE.fullmatch(entry.name):
            raise UserError(
                f"{entry} lies in {folder}, which the download stage writes. Move your files to "
                "another folder, such as data/pictures, and name that in data.source."
            )
    for entry in entries:
        entry.unlink()


def write_raw(folder: Path, rows: Sequence[SourceRow], credit: str | None) -> dict[str, Any]:
    """Returns the counts of images, captions and rejections by reason."""
    _clear(folder)
    entries: dict[str, _Entry] = {}
    rejected: list[dict[str, str]] = []
    _write_images(folder, _distinct_images(rows, entries, rejected))
    index: list[dict[str, Any]] = []
    for image_id, entry in entries.items():
        # A picture that the source put in two splits stays in the one that is more held out.
        split = next((name for name in reversed(SPLITS) if name in entry), None)
        for name, copies in entry.items():
            if name != split:
                reason = f"same image as in the {split} split"
                rejected += [{"place": row.place, "reason": reason} for row in copies]
        texts = (caption for row in entry[split] for caption in row.captions)
        captions = list(dict.fromkeys(unicodedata.normalize("NFC", text) for text in texts))
        index.append({"image_id": image_id, "split": split, "captions": captions})
    write_text(folder / "rejected.jsonl", json_lines(rejected))
    counts = {
        "images": len(index),
        "captions": sum(len(item["captions"]) for item in index),
        "rejected": dict(sorted(Counter(row["reason"] for row in rejected).items())),
    }
    if not index:
        raise UserError(
            f"No row of data.source could be used; {folder / 'rejected.jsonl'} gives each reason. "
            "Every image needs a .txt file beside it, or a line in metadata.jsonl."
        )
    pq.write_table(pa.Table.from_pylist(index, _INDEX), folder / "index.parquet")
    seal(folder, {"credit": credit, **counts})
    return counts
