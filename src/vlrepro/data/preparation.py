"""Turns `data/raw` into `data/prepared`: square images of one size, split three ways."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from vlrepro.data.images import compress, decode
from vlrepro.data.lookalikes import near_copies, sketch_file
from vlrepro.data.settings import SPLITS, DataSettings
from vlrepro.data.shards import RaggedWriter, ShardWriter
from vlrepro.data.splits import Draw, HoldOut, Item, hold_out
from vlrepro.errors import UserError, say
from vlrepro.io.files import (
    hash_value,
    json_lines,
    read_manifest,
    write_folder_manifest,
    write_text,
)
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress
from vlrepro.nn.resize import MOST_SHRINKING, to_square

WITHHELD = "withheld.jsonl"
Barred = Mapping[str | None, np.ndarray]  # for a split, which raw images may not be in it


def raw_images(raw: Path) -> Iterator[bytes]:
    """Yield the image files of `data/raw`, in the order of its index."""
    for shard in sorted(raw.glob("images-*.parquet")):
        file = pq.ParquetFile(shard)
        for group in range(file.num_row_groups):
            yield from file.read_row_group(group, use_threads=False)["image"].to_pylist()


def split_draw(seed: int) -> Draw:
    """Rank images from opposite ends of one hash, so that one share leaves the other's split."""

    def draw(split: str, image_id: str) -> float:
        position = int(hash_value([seed, image_id])[:13], 16) / 16**13
        return position if split == "test" else 1 - position

    return draw


def _hold_out(raw: Path, scratch: Path, manifest: Mapping[str, Any], data: DataSettings) -> HoldOut:
    """Split the raw images, among which `download` has left no exact copies."""
    own = manifest["own_splits"]
    if is_split_anew := manifest["images"] in (own.get("valid"), own.get("test")):
        say(f"The source has only a {next(iter(own))} split, so it is split anew.")
    sketch = partial(sketch_file, background=tuple(manifest["background"]))
    copies = near_copies(ordered_map(sketch, raw_images(raw)), manifest["images"], scratch)
    batches = pq.ParquetFile(raw / "index.parquet").iter_batches(columns=["image_id", "split"])
    items = [
        Item(row["image_id"], given=None if is_split_anew else row["split"])
        for batch in batches
        for row in batch.to_pylist()
    ]
    shares = {"valid": data.valid_share, "test": data.test_share}
    return hold_out(items, shares, split_draw(data.split_seed), copies)


def _write_splits(
    raw: Path, folder: Path, planned: Sequence[str | None], barred: Barred
) -> list[str | None]:
    """Write each split's ids and captions, and return each image's split, if it is kept."""
    index = pq.ParquetFile(raw / "index.parquet")
    splits: list[str | None] = []
    withheld = []
    schema = pa.schema([index.schema_arrow.field(name) for name in ("image_id", "captions")])
    with ExitStack() as stack:
        writers = {
            split: stack.enter_context(pq.ParquetWriter(folder / f"{split}.parquet", schema))
            for split in SPLITS
        }
        for batch in index.iter_batches(4096, columns=[*schema.names, "name"]):
            assigned = list(planned[len(splits) : len(splits) + len(batch)])
            for row, name in enumerate(assigned):
                if name in barred and barred[name][len(splits) + row]:
                    withheld.append({"image": batch["name"][row].as_py(), "split": name})
                    assigned[row] = None
            for split, writer in writers.items():
                writer.write_batch(
                    batch.select(schema.names).filter([s == split for s in assigned])
                )
            splits += assigned
    if withheld:
        write_text(folder / WITHHELD, json_lines(withheld))
    return splits


class Framing(Protocol):
    @property
    def image_size(self) -> int: ...
    @property
    def fit(self) -> str: ...
    @property
    def storage(self) -> str: ...


def stored_square(image: Image.Image, data: Framing, background: tuple[int, ...]) -> np.ndarray:
    """Frame an image, and return it as rows of a shard: (1, H, W, 3) pixels, or a file's bytes."""
    square = to_square(image, data.image_size, data.fit, background)
    if data.storage == "pixels":
        return square[None]
    return np.frombuffer(compress(Image.fromarray(square), data.storage), np.uint8)


def square_writer(folder: Path, name: str, storage: str) -> ShardWriter:
    return (ShardWriter if storage == "pixels" else RaggedWriter)(folder, name)


def _stored(content: bytes, data: DataSettings, background: tuple[int, ...]) -> np.ndarray:
    image = decode(content, background, enough=MOST_SHRINKING * data.image_size)
    return stored_square(image, data, background)


def prepare(
    raw: Path, folder: Path, data: DataSettings, barred: Barred | None = None
) -> dict[str, int]:
    """Split and resize `raw` into `folder`. Return the counts by split, and of any withheld."""
    manifest = read_manifest(raw / "manifest.json", "Run `dvc repro download` first.")
    folder.mkdir(parents=True, exist_ok=True)
    held = _hold_out(raw, folder, manifest, data)
    for note in held.notes():
        say(note)
    splits = _write_splits(raw, folder, held.splits, barred or {})
    if "train" not in splits and None in splits:
        raise UserError(
            f"No training image is left, as {splits.count(None)} are also in a benchmark; "
            f"{folder / WITHHELD} lists them. Train on other images than those you score."
        )
    if "train" not in splits:
        raise UserError(
            f"None of the {len(splits)} images fell in the training split. Add other images, "
            "or lower data.valid_share and data.test_share in params.yaml."
        )
    writers = {split: square_writer(folder, split, data.storage) for split in SPLITS}
    convert = partial(_stored, data=data, background=tuple(manifest["background"]))
    with Progress("Resizing", len(splits)) as progress:
        images = zip(splits, ordered_map(convert, raw_images(raw)), strict=True)
        for done, (split, rows) in enumerate(images, 1):
            if split:
                writers[split].append(rows)
            progress.update(done)
    for writer in writers.values():
        writer.close()
    counts = {split: splits.count(split) for split in SPLITS}
    about = {"credit": manifest["credit"], "image_size": data.image_size, "storage": data.storage}
    tallies = {**manifest.get("tallies", {}), "near_copies": held.tallies["near_copies"]}
    write_folder_manifest(folder, {**about, "images": counts, "tallies": tallies})
    return counts | ({"withheld": splits.count(None)} if None in splits else {})
