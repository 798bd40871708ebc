"""`data/codes`: every image's code under the final weights, with its name and labels."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.settings import SPLITS
from vlrepro.families.autoencoder.coding import Coder
from vlrepro.io.files import seal
from vlrepro.io.progress import in_batches


def _encoded(coder: Coder, split: PreparedSplit, title: str) -> Tensor:
    kind = torch.int8 if coder.settings.is_binary else torch.float32
    codes = torch.empty(len(split), coder.settings.code_length, dtype=kind)
    for rows in in_batches(range(len(split)), coder.batch_size, title):
        codes[list(rows)] = coder.encode(split.pixels.take(np.array(rows))).to(kind)
    return codes


def export_codes(coder: Coder, raw: Path, prepared: Path, folder: Path) -> Tensor:
    """Returns the training images' codes."""
    folder.mkdir(parents=True, exist_ok=True)
    index = pq.read_table(raw / "index.parquet", columns=["image_id", "name"])
    settings, codes = coder.settings, {}
    for name in SPLITS:
        codes[name] = _encoded(coder, PreparedSplit(prepared, name), f"Encoding {name} images")
        values = codes[name].numpy()
        np.save(folder / name, np.packbits(values > 0, axis=1) if settings.is_binary else values)
        ids, labels = pq.read_table(prepared / f"{name}.parquet").columns
        names = index["name"].take(pc.index_in(ids, index["image_id"]))
        table = pa.table({"id": ids, "name": names, "labels": labels})
        pq.write_table(table, folder / f"{name}.parquet")
    seal(folder, {"length": settings.code_length, "packed_bits": settings.is_binary})
    return codes["train"]
