"""Reads one split of `data/prepared`."""

import copy
import json
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from vlrepro.data.shards import RaggedArray
from vlrepro.errors import say, some_of
from vlrepro.families.sign.clips import ClipFormat
from vlrepro.io.files import read_manifest
from vlrepro.metrics.gloss_cleanup import Protocol, clean


class Row(NamedTuple):
    name: str
    gloss: str
    text: str | None
    signer: str | None


class ClipSplit:
    def __init__(self, folder: Path, split: str) -> None:
        self.about: dict[str, Any] = read_manifest(
            folder / "manifest.json", "Run `dvc repro preprocess` first."
        )
        self.form = ClipFormat.read(self.about["clip_format"])
        self.name, stored = split, RaggedArray(folder, f"{split}-clips")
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
        return [row.text for row in self.rows if row.text]

    def with_gaps(self, row: int) -> np.ndarray:
        return self.form.with_gaps(self.clips[row])

    def signer_overlap(self, train: Self) -> dict[str, int]:
        """Also says so, since a score of known signers tells little about new ones."""
        known, signers = {row.signer for row in train.rows}, [row.signer for row in self.rows]
        shared = [signer for signer in signers if signer and signer in known]
        if shared:
            say(
                f"{len(shared)} of the {len(self)} {self.name} clips are by signers who also "
                f"trained it: {some_of(sorted({*shared}))}. New signers may score worse."
            )
        unknown = len(self) - len(shared) if None in known else signers.count(None)
        return {"clips_by_training_signers": len(shared)} | (
            {"clips_by_unnamed_signers": unknown} if unknown else {}
        )

    def left_out(self) -> dict[str, int]:
        """Counts the clips of the source's split that no score covers, and says so."""
        rejected = self.about["splits"][self.name].get("rejected", 0)
        if rejected:
            say(f"The scores leave out {rejected} {self.name} clips that were rejected.")
        return {"rejected_clips": rejected}

    def with_text(self) -> Self:
        part, kept = copy.copy(self), [row.text for row in self.rows]
        part.rows, part.clips = list(compress(self.rows, kept)), list(compress(self.clips, kept))
        return part

    def cleaned(self, glosses: Sequence[str], protocol: Protocol) -> list[str]:
        """`glosses` has a sequence for each clip."""
        pairs = zip(glosses, self.rows, strict=True)
        return [
            clean(gloss, protocol, f"The {self.name} clip {row.name!r}") for gloss, row in pairs
        ]


def reported_split(folder: Path, wanted: str) -> ClipSplit:
    """The wanted one or, without a test split, the validation split."""
    split = ClipSplit(folder, wanted)
    return split if len(split) else ClipSplit(folder, "valid")
