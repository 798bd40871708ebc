"""Writes the prepared clips in the folder format, which `data.source` can read back."""

from pathlib import Path

import numpy as np

from vlrepro.data.settings import SPLITS
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.sources import SQUARE
from vlrepro.io.files import json_lines, write_text
from vlrepro.io.progress import in_batches


def export(prepared: Path, out: Path) -> None:
    for split in filter(None, [ClipSplit(prepared, name) for name in SPLITS]):
        (out / split.name).mkdir(parents=True)
        rows = []
        for (row,) in in_batches(range(len(split)), 1, f"Writing {split.name}"):
            np.save(out / (name := f"{split.name}/{row:07d}.npy"), split.with_gaps(row))
            known = {k: v for k, v in split.rows[row]._asdict().items() if v is not None}
            rows.append(
                {"keypoints": name, **known} | ({SQUARE: True} if split.form.is_from_video else {})
            )
        write_text(out / f"{split.name}.jsonl", json_lines(rows))
