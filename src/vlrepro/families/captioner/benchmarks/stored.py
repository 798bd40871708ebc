"""Reads a set of `data/benchmarks`."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.prepared import Images, stored_images
from vlrepro.io.files import read_manifest

VALIDATION, GENERATED = "validation", "generated_scenes"  # sets that are no published benchmark
SWAPS = "swaps"  # made of the held-out split
IMAGES, ITEMS, THUMBNAILS = "images", "items.jsonl", "thumbnails.npy"


@dataclass(frozen=True)
class StoredItem:
    part: str
    name: str  # of its first image
    group: str | None
    images: list[int]
    captions: list[str]


class StoredSet:
    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder / "manifest.json", "Run `dvc repro benchmarks` first.")
        self.name = folder.name
        self.parts: dict[str, dict[str, Any]] = manifest["parts"]  # with the items skipped
        self.unscored: list[str] = manifest["unscored"]  # parts, not asked for or all skipped
        is_from_files = any("sha256" in part for part in self.parts.values())
        self.kind = self.name if is_from_files else GENERATED
        self.pixels = stored_images(folder, IMAGES, manifest["storage"])
        with (folder / ITEMS).open("rb") as lines:
            self.items = [StoredItem(**json.loads(line)) for line in lines]

    def captions(self) -> list[str]:
        """Each once."""
        return list(dict.fromkeys(text for item in self.items for text in item.captions))


class SwapSet(StoredSet):
    def __init__(self, items: list[StoredItem], pixels: Images) -> None:
        self.name, self.items, self.pixels = SWAPS, items, pixels
        counts = sorted(Counter(item.part for item in items).items())
        self.parts = {part: {"items": count} for part, count in counts}
        self.unscored, self.kind = [], SWAPS


def set_folders(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/manifest.json"))


def sets_of_split(folder: Path, split: str) -> list[StoredSet]:
    """Every benchmark is test data."""
    folders = [sub for sub in set_folders(folder) if (sub.name == VALIDATION) == (split == "valid")]
    return [stored for stored in map(StoredSet, folders) if stored.items]


def thumbnails(folders: list[Path]) -> list[np.ndarray]:
    return [np.load(folder / THUMBNAILS) for folder in folders]
