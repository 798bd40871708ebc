"""Reads the splits of `data/prepared`."""

import copy
import json
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

from vlrepro.data.shards import RaggedArray
from vlrepro.families.sign.clips import ClipFormat
from vlrepro.io.files import read_manifest


class Row(NamedTuple):
    """The labels of one clip."""

    name: str
    gloss: str
    text: str | None
    signer: str | None


class ClipSplit:
    """The `clips` of one split, their `rows` of labels, and the data's manifest as `about`."""

    def __init__(self, folder: Path, split: str) -> None:
        self.name = split
        self.about: dict[str, Any] = read_manifest(
            folder / "manifest.json", "Run `dvc repro preprocess` first."
        )
        self.form = ClipFormat.from_dict(self.about["clip_format"])
        stored = RaggedArray(folder, f"{split}-clips")
        self.clips = [stored[row] for row in range(len(stored))]  # views of the files
        lines = (folder / f"{split}.jsonl").read_bytes().splitlines()
        self.rows = [Row(**json.loads(line)) for line in lines]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def glosses(self) -> list[str]:
        return [row.gloss for row in self.rows]

    @property
    def texts(self) -> list[str]:
        """The texts of the clips that have one."""
        return [row.text for row in self.rows if row.text]

    def with_text(self) -> Self:
        """Return the part of the split whose clips have a text."""
        has_text = [bool(row.text) for row in self.rows]
        part = copy.copy(self)
        part.rows = list(compress(self.rows, has_text))
        part.clips = list(compress(self.clips, has_text))
        return part


def reported_split(folder: Path, wanted: str) -> ClipSplit:
    """Open the wanted split or, if that is empty, the validation split."""
    return ClipSplit(folder, wanted) or ClipSplit(folder, "valid")
