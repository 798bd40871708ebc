"""Turns `data/raw` into `data/prepared`: square pixels of one size, split three ways."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from vlrepro.data.images import decode
from vlrepro.data.resize import to_square
from vlrepro.data.settings import SPLITS, DataSettings
from vlrepro.data.shards import ShardWriter
from vlrepro.data.splits import assign_split
from vlrepro.errors import UserError
from vlrepro.files import read_manifest, seal
from vlrepro.progress import Progress


def _raw_images(raw: Path) -> Iterator[bytes]:
    for shard in sorted(raw.glob("images-*.parquet")):
        for batch in pq.ParquetFile(shard).iter_batches(64):
            yield from batch.column("image").to_pylist()


def prepare(raw: Path, folder: Path, data: DataSettings) -> dict[str, int]:
    """Returns the number of images in each split."""
    manifest = read_manifest(raw / "manifest.json", "Run `dvc repro download` first.")
    index = pq.read_table(raw / "index.parquet")
    own_splits = index["split"].to_pylist()
    source_splits = set(own_splits)
    splits = [
        assign_split(image_id, own_split, source_splits, data)
        for image_id, own_split in zip(index["image_id"].to_pylist(), own_splits, strict=True)
    ]
    if "train" not in splits:
        raise UserError(
            f"None of the {len(splits)} images fell in the training split. Add images, "
            "or lower data.valid_share and data.test_share in params.yaml."
        )
    folder.mkdir(parents=True, exist_ok=True)
    writers = {split: ShardWriter(folder, split) for split in SPLITS}
    with Progress("Resizing", len(splits)) as progress:
        for done, (split, content) in enumerate(zip(splits, _raw_images(raw), strict=True), 1):
            writers[split].append(to_square(decode(content), data.image_size, data.fit)[None])
            progress.update(done)
    for split, writer in writers.items():
        writer.flush()
        rows = index.filter([assigned == split for assigned in splits])
        pq.write_table(rows.drop_columns("split"), folder / f"{split}.parquet")
    counts = {split: splits.count(split) for split in SPLITS}
    seal(folder, {"credit": manifest["credit"], "image_size": data.image_size, "images": counts})
    return counts
