"""`data/raw`: each distinct image once, with its captions, and every rejected row."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from vlrepro.data.catalogue import Catalogue
from vlrepro.errors import UserError
from vlrepro.io.files import atomic_write, json_lines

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
    for entry in sorted(folder.iterdir()) if folder.is_dir() else []:
        if not _RAW_FILE.fullmatch(entry.name):
            raise UserError(
                f"{entry} lies in {folder}, which the download stage writes. Move your files to "
                "another folder, such as data/pictures, and name that in data.source."
            )


def _groups(images: Iterator[bytes]) -> Iterator[pa.Table]:
    for first in images:
        contents, size = [first], len(first)
        while size < _GROUP_BYTES and (content := next(images, None)) is not None:
            contents.append(content)
            size += len(content)
        yield pa.table([contents], schema=_IMAGES)


def write_raw(folder: Path, images: Iterator[bytes], catalogue: Catalogue) -> None:
    """All but the manifest. Going through `images` is what fills the catalogue."""
    require_only_raw_files(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # The manifest goes first, so that a folder which has one is always whole.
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
