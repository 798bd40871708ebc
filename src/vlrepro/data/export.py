"""Writes prepared captioned images as ordinary files, which `data.source` can read back."""

from pathlib import Path

import numpy as np
from PIL import Image

from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.settings import SPLITS
from vlrepro.io.files import json_lines, write_text
from vlrepro.io.progress import in_batches


def export(prepared: Path, out: Path) -> None:
    splits = {name: PreparedSplit(prepared, name) for name in SPLITS}
    for name, split in splits.items():
        (out / name).mkdir(parents=True)
        for images in in_batches(range(len(split)), 64, f"Writing {name}"):
            for image, pixels in zip(images, split.pixels.take(np.array(images)), strict=True):
                Image.fromarray(pixels).save(out / name / f"{image:07d}.png")
        rows = (
            {"file_name": f"{image:07d}.png", "caption": caption}
            for image, captions in enumerate(split.captions_by_image())
            for caption in captions or [""]
        )
        write_text(out / name / "metadata.jsonl", json_lines(rows))
